// Runs Python's signal handlers in the middle of a kernel.
#pragma once

#include <Python.h>

#include "system.h"
#include "threads.h"

// The Python thread that called a kernel, which gives up the GIL until it `returns`.
class Caller {
  // Only the main thread runs handlers. Any other must not even ask for the GIL: at exit, that ends a daemon thread
  // while the workers still use its stack.
  static inline thread_local bool is_main = false;
  PyThreadState* const state = PyEval_SaveThread();

 public:
  static void find_main_thread() {
    Py_AddPendingCall([](void*) { return is_main = true, 0; }, nullptr);
    run_in_forked_children([] { is_main = true; });
  }

  // Returns whether a handler raised. A handler sees nothing of the kernel's state, and may call kernels itself.
  static bool handle_signals(void* caller) {
    if (!is_main) return false;
    const int process = process_id();
    const Crew::Loan loan = Crew::exchange({});
    std::fenv_t environment;
    std::fegetenv(&environment);
    std::fesetenv(FE_DFL_ENV);

    static_cast<Caller*>(caller)->returns();
    const bool raised = PyErr_CheckSignals();
    PyEval_SaveThread();

    std::fesetenv(&environment);
    if (process_id() != process) throw Orphaned();
    Crew::exchange(loan);
    return raised;
  }

  // A daemon thread that asks for the GIL at exit ends here.
  void returns() const {
    as_outermost_frame([this] { PyEval_RestoreThread(state); });
  }
};
