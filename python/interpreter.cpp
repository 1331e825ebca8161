#include "python/interpreter.hpp"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "engine/threads/clock.hpp"

namespace actorflow::python {
namespace {

// `signal.signal` replaces our handler without a word. Looking costs a system call, so short runs share one.
constexpr int64_t handler_check_interval_ns = 200'000;

// Guarded by the GIL.
unsigned long main_thread = 0;
int64_t next_handler_check = 0;
std::vector<Cancellation*> in_progress;
// Outlives its call, since a signal handler on another thread may still be looking at it.
std::shared_ptr<Cancellation> last_on_main_thread;

std::atomic<Cancellation*> cancelled_by_signal = nullptr;
std::atomic<void (*)(int)> pythons_handler = nullptr;
std::atomic<int> threads_without_gil = 0;

void on_interrupt(int signal) {
  pythons_handler.load()(signal);
  if (Cancellation* cancellation = cancelled_by_signal.load()) cancellation->cancel();
}

// Python runs its handlers only between bytecodes, so ours goes in front of the one that notes the signal.
// That one is plain; handlers that chain to others take SA_SIGINFO, and wrapping those could make a loop.
void wrap_pythons_handler() {
  const int64_t now = now_ns();
  if (now < next_handler_check) return;
  next_handler_check = now + handler_check_interval_ns;
  struct sigaction action = {};
  sigaction(SIGINT, nullptr, &action);
  const auto handler = action.sa_handler;
  if ((action.sa_flags & SA_SIGINFO) != 0 || handler == SIG_DFL || handler == SIG_IGN ||
      handler == on_interrupt)
    return;
  pythons_handler = handler;
  action.sa_handler = on_interrupt;
  sigaction(SIGINT, &action, nullptr);
}

// Daemon threads may still be in the engine, whose statics are about to be destroyed.
void stop_calls() {
  for (Cancellation* cancellation : in_progress) cancellation->cancel();
  while (threads_without_gil != 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

void watch_interpreter() {
  main_thread =
      nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  Py_AtExit(stop_calls);
  pthread_atfork(nullptr, nullptr, [] {
    main_thread = PyThread_get_thread_ident();
    threads_without_gil = 0;
    in_progress.clear();
  });
}

WithoutGil::WithoutGil() {
  ++threads_without_gil;
  state_ = PyEval_SaveThread();  // NOLINT(*-prefer-member-initializer): counted while the GIL is held.
}

WithoutGil::~WithoutGil() {
  --threads_without_gil;
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // An exiting interpreter ends its daemon threads here by unwinding, which would abort the process.
    for (;;) pause();
  }
}

Interruption::Interruption() {
  in_progress.push_back(cancellation.get());
  if (PyThread_get_thread_ident() != main_thread) return;
  wrap_pythons_handler();
  cancelled_by_signal = cancellation.get();
  last_on_main_thread = cancellation;
}

Interruption::~Interruption() {
  std::erase(in_progress, cancellation.get());
  if (PyThread_get_thread_ident() == main_thread) cancelled_by_signal = nullptr;
}

}  // namespace actorflow::python
