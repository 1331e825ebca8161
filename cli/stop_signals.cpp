#include "cli/stop_signals.hpp"

namespace actorflow::cli {
namespace {

const auto cancellation = std::make_shared<Cancellation>();
std::atomic<int> received = 0;

void on_signal(int signal) {
  received = signal;
  cancellation->cancel();
}

}  // namespace

StopSignals::StopSignals() {
  struct sigaction action = {};
  action.sa_handler = on_signal;
  action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
  sigaction(SIGINT, &action, &interrupt_);
  sigaction(SIGTERM, &action, &terminate_);
}

StopSignals::~StopSignals() {
  sigaction(SIGINT, &interrupt_, nullptr);
  sigaction(SIGTERM, &terminate_, nullptr);
}

std::shared_ptr<Cancellation> StopSignals::stop() { return cancellation; }

int StopSignals::exit_status() { return 128 + received; }

}  // namespace actorflow::cli
