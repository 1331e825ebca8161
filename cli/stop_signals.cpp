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
  // A terminal that closes sends it twice, and `nohup` asks that it be ignored.
  action.sa_flags = SA_RESTART;
  sigaction(SIGHUP, nullptr, &hang_up_);
  if (hang_up_.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

StopSignals::~StopSignals() {
  sigaction(SIGINT, &interrupt_, nullptr);
  sigaction(SIGTERM, &terminate_, nullptr);
  sigaction(SIGHUP, &hang_up_, nullptr);
}

std::shared_ptr<Cancellation> StopSignals::stop() { return cancellation; }

int StopSignals::exit_status() { return 128 + received; }

}  // namespace actorflow::cli
