#pragma once

#include <CLI/Error.hpp>
#include <csignal>
#include <memory>

#include "api/engine.hpp"
#include "engine/error.hpp"

namespace actorflow::cli {

/// For its lifetime, the first SIGINT, SIGTERM or SIGHUP cancels `stop`, and a second SIGINT or SIGTERM ends
/// the process. One at a time.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  ~StopSignals();

  static std::shared_ptr<Cancellation> stop();
  /// As a shell reports a command that the signal ended.
  static int exit_status();

 private:
  struct sigaction interrupt_ = {}, terminate_ = {}, hang_up_ = {};
};

/// Calls `action` with what a signal cancels. If one does, it finishes the engine's dumps and trace, and ends
/// the command.
auto until_stopped(const Engine& engine, const auto& action) {
  const StopSignals signals;
  try {
    return action(StopSignals::stop());
  } catch (const Cancelled&) {
    engine.flush();
    throw CLI::RuntimeError(StopSignals::exit_status());
  }
}

}  // namespace actorflow::cli
