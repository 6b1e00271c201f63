// Turns a C++ function into one that Python can call, and runs it without the GIL.
//
//   parameter                     takes
//   Index, double, bool           a number
//   std::string                   bytes
//   a pointer to numbers          a contiguous array of that type, or None. The caller must check its size
//   a pointer to bytes            any contiguous array, or None
//   a pointer to a class          what another function returned as a std::unique_ptr, or None
//   a struct with `fields()`      a tuple or list of them
//   std::vector                   a tuple or list
//
// A std::string is returned as bytes, a std::pair as a tuple, and a std::vector as a list.
// std::bad_alloc becomes a MemoryError, std::invalid_argument a ValueError, std::out_of_range an IndexError, and any
// other exception a RuntimeError.
#pragma once

#include <Python.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>
#include <typeinfo>
#include <vector>

#include "buffer.h"
#include "signals.h"

class Arguments {
  static constexpr int MOST_ARRAYS = 64;
  Py_buffer views[MOST_ARRAYS];
  int held = 0;

  static bool refuse(const char* why) {
    PyErr_SetString(PyExc_TypeError, why);
    return false;
  }
  static bool is_listed(PyObject* given) { return PyTuple_Check(given) || PyList_Check(given); }
  static PyObject* entry_of(PyObject* listed, Py_ssize_t at) {
    return PyTuple_Check(listed) ? PyTuple_GetItem(listed, at) : PyList_GetItem(listed, at);
  }
  static PyObject* entry_of(PyObject* const* given, Py_ssize_t at) { return given[at]; }

  template <class Work> static bool allocates(Work work) {
    try {
      work();
    } catch (const std::bad_alloc&) {
      return PyErr_NoMemory();
    }
    return true;
  }

  // The view's format is that of Python's `struct`.
  template <class T> static bool holds(const Py_buffer& view) {
    const char* kinds = std::is_floating_point_v<T> ? "fd" : std::is_signed_v<T> ? "hilq" : "HILQ";
    const char* code = view.format + std::strspn(view.format, PY_LITTLE_ENDIAN ? "@=<" : "@=>");
    return view.itemsize == sizeof(T) && std::strchr(kinds, *code);
  }

 public:
  // Not a destructor, which might run without the GIL when a daemon thread ends at exit.
  void release() {
    while (held) PyBuffer_Release(&views[--held]);
  }

  bool read(PyObject* given, Index& number) {
    number = PyLong_AsLongLong(given);
    return number != -1 || !PyErr_Occurred();
  }

  bool read(PyObject* given, double& number) {
    number = PyFloat_AsDouble(given);
    return number != -1 || !PyErr_Occurred();
  }

  bool read(PyObject* given, std::string& text) {
    char* bytes;
    Py_ssize_t size;
    return !PyBytes_AsStringAndSize(given, &bytes, &size) && allocates([&] { text.assign(bytes, size); });
  }

  bool read(PyObject* given, bool& flag) {
    const int truth = PyObject_IsTrue(given);
    flag = truth;
    return truth >= 0;
  }

  template <class T> bool read(PyObject* given, T*& pointer) {
    pointer = nullptr;
    if (given == Py_None) return true;
    if constexpr (std::is_class_v<T>) {
      return (pointer = static_cast<T*>(PyCapsule_GetPointer(given, typeid(T).name())));
    } else {
      if (held == MOST_ARRAYS) return refuse("a kernel was given too many arrays");
      constexpr bool IS_BYTES = sizeof(T) == 1;
      constexpr int FLAGS = (IS_BYTES ? 0 : PyBUF_ND | PyBUF_FORMAT) | (std::is_const_v<T> ? 0 : PyBUF_WRITABLE);
      if (PyObject_GetBuffer(given, &views[held], FLAGS)) return false;
      const Py_buffer& view = views[held++];
      pointer = static_cast<T*>(view.buf);
      if (IS_BYTES) return true;
      if (!holds<T>(view)) return refuse("a kernel was given an array of another type");
      const bool aligned = reinterpret_cast<uintptr_t>(pointer) % alignof(T) == 0;
      return aligned || !view.len || refuse("a kernel was given an array that is not aligned");
    }
  }

  template <class T> bool read(PyObject* given, std::vector<T>& entries) {
    if (!is_listed(given)) return refuse("a kernel expected a tuple or a list");
    if (!allocates([&] { entries.resize(PyObject_Size(given)); })) return false;
    for (size_t at = 0; at < entries.size(); ++at)
      if (!read(entry_of(given, at), entries[at])) return false;
    return true;
  }

  template <class T, class = decltype(std::declval<T>().fields())> bool read(PyObject* given, T& record) {
    if (!is_listed(given)) return refuse("a kernel expected a tuple or a list");
    return read_each(given, PyObject_Size(given), record.fields());
  }

  template <class Given, class Tuple> bool read_each(Given given, Py_ssize_t count, Tuple&& targets) {
    if (count != std::tuple_size_v<std::decay_t<Tuple>>) return refuse("a kernel was given the wrong number of values");
    Py_ssize_t at = 0;
    return std::apply([&](auto&... target) { return (read(entry_of(given, at++), target) && ...); }, targets);
  }
};

inline PyObject* to_python(std::nullptr_t) { Py_RETURN_NONE; }
inline PyObject* to_python(Index number) { return PyLong_FromLongLong(number); }
inline PyObject* to_python(double number) { return PyFloat_FromDouble(number); }
inline PyObject* to_python(const std::string& text) { return PyBytes_FromStringAndSize(text.data(), text.size()); }

template <class A, class B> PyObject* to_python(const std::pair<A, B>& pair) {
  PyObject* const first = to_python(pair.first);
  return first ? Py_BuildValue("(NN)", first, to_python(pair.second)) : nullptr;
}

template <class T> PyObject* to_python(const std::vector<T>& entries) {
  PyObject* list = PyList_New(entries.size());
  for (size_t at = 0; list && at < entries.size(); ++at) {
    PyObject* const entry = to_python(entries[at]);
    if (entry) PyList_SetItem(list, at, entry);
    else Py_CLEAR(list);
  }
  return list;
}

template <class T> PyObject* to_python(std::unique_ptr<T> owned) {
  const auto destroy = [](PyObject* capsule) {
    delete static_cast<T*>(PyCapsule_GetPointer(capsule, typeid(T).name()));
  };
  PyObject* capsule = PyCapsule_New(owned.get(), typeid(T).name(), destroy);
  if (capsule) owned.release();
  return capsule;
}

__attribute__((noinline, cold)) inline void raise_in_python(std::exception_ptr failure) {
  if (PyErr_Occurred()) return;  // a signal's handler raised
  try {
    std::rethrow_exception(failure);
  } catch (const OutOfMemory& error) {
    PyErr_Format(PyExc_MemoryError, "a CPU kernel could not get %zu bytes of scratch space", error.bytes);
  } catch (const std::bad_alloc&) {
    PyErr_SetString(PyExc_MemoryError, "there is not enough memory for a CPU kernel's scratch space");
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::out_of_range& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  } catch (const std::exception& error) {
    PyErr_Format(PyExc_RuntimeError, "a CPU kernel failed: %s", error.what());
  } catch (const Orphaned&) {
    PyErr_SetString(PyExc_RuntimeError, "a signal handler forked during a call, which only the parent can finish");
  } catch (...) {
    PyErr_SetString(PyExc_RuntimeError, "a CPU kernel failed");
  }
}

// Returns whether the work succeeded. If not, Python has an exception.
__attribute__((noinline)) inline bool run_without_gil(Job::Call run, const void* work) {
  Caller caller;
  Watch watch(Caller::handle_signals, &caller);
  std::exception_ptr failure;
  try {
    const Watch::Duty duty(&watch);
    run(work, 0);
  } catch (...) {
    failure = std::current_exception();
  }
  caller.returns();
  if (failure) raise_in_python(failure);
  return !failure && !watch.is_stopped();
}

template <class Result, class... Parameters>
PyObject* call(Result (*function)(Parameters...), PyObject* const* given, Py_ssize_t count) {
  Arguments arguments;
  std::tuple<Parameters...> values;
  std::conditional_t<std::is_void_v<Result>, std::nullptr_t, Result> result = {};
  const auto work = [&](int) {
    if constexpr (std::is_void_v<Result>) std::apply(function, std::move(values));
    else result = std::apply(function, std::move(values));
  };
  const bool is_read = arguments.read_each(given, count, values);
  const bool succeeded = is_read && run_without_gil(call_erased<decltype(work)>, &work);
  arguments.release();
  return succeeded ? to_python(std::move(result)) : nullptr;
}

template <auto FUNCTION> PyObject* exported(PyObject*, PyObject* const* given, Py_ssize_t count) {
  return call(FUNCTION, given, count);
}
