// Living with the interpreter: its lock, Ctrl-C and its exit.
#pragma once

#include <nanobind/nanobind.h>

#include "engine/error.hpp"
#include "engine/run/request.hpp"

namespace actorflow::python {

namespace nb = nanobind;

/// Call once, on import.
void watch_interpreter();

/// Releases the GIL for its lifetime. The process does not exit meanwhile.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

using Unlocked = nb::call_guard<WithoutGil>;

auto unlocked(const auto& action) {
  const WithoutGil released;
  return action();
}

/// Holds an object whose destructor may wait for other threads, and runs that without the GIL.
template <class T>
class SlowToDestroy {
 public:
  explicit SlowToDestroy(T value) : value_(std::move(value)) {}
  SlowToDestroy(const SlowToDestroy&) = delete;
  ~SlowToDestroy() {
    const WithoutGil unlocked;
    value_.reset();
  }

  const T& operator*() const { return *value_; }
  const T* operator->() const { return &*value_; }

 private:
  std::optional<T> value_;
};

/// For its lifetime, the interpreter's exit cancels `cancellation`, and so does Ctrl-C on the main thread.
class Interruption {
 public:
  Interruption();
  Interruption(const Interruption&) = delete;
  ~Interruption();

  const std::shared_ptr<Cancellation> cancellation = std::make_shared<Cancellation>();
};

/// Calls `action(cancellation)` without the GIL. If Ctrl-C stops it, Python's handler runs, and if that
/// raises nothing the action starts again, as an interrupted system call does.
template <class Action>
auto interruptibly(const Action& action) {
  for (;;) {
    const Interruption interruption;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    try {
      const WithoutGil unlocked;
      return action(interruption.cancellation);
    } catch (const Cancelled&) {
      if (!interruption.cancellation->is_cancelled()) throw;
    }
  }
}

}  // namespace actorflow::python
