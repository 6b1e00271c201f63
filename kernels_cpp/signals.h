// Runs Python's signal handlers in the middle of a kernel.
#pragma once

#include <Python.h>
#include <unistd.h>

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
    pthread_atfork(nullptr, nullptr, [] { is_main = true; });
  }

  // Returns whether a handler raised. A handler sees nothing of the kernel's state, and may call kernels itself.
  static bool handle_signals(void* caller) {
    if (!is_main) return false;
    const pid_t process = getpid();
    const Crew::Loan loan = Crew::exchange({});
    std::fenv_t environment;
    std::fegetenv(&environment);
    std::fesetenv(FE_DFL_ENV);

    static_cast<Caller*>(caller)->returns();
    const bool raised = PyErr_CheckSignals();
    PyEval_SaveThread();

    std::fesetenv(&environment);
    if (getpid() != process) throw Orphaned();
    Crew::exchange(loan);
    return raised;
  }

  // Not a destructor: a daemon thread that asks for the GIL at exit is unwound.
  void returns() const { PyEval_RestoreThread(state); }
};
