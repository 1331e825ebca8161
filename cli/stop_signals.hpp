#pragma once

#include <csignal>
#include <memory>

#include "engine/run/request.hpp"

namespace actorflow::cli {

/// For its lifetime, the first SIGINT or SIGTERM cancels `stop`, and a second ends the process. One at a
/// time.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  ~StopSignals();

  static std::shared_ptr<Cancellation> stop();
  /// As a shell reports a command that the signal ended.
  static int exit_status();

 private:
  struct sigaction interrupt_ = {}, terminate_ = {};
};

}  // namespace actorflow::cli
