#pragma once

#include <array>
#include <atomic>
#include <exception>

#include "engine/run/stats.hpp"

namespace actorflow {

/// What a model's actors count as they go. Anyone may read it at any time, with no lock.
class RunCounters {
 public:
  /// One thread at a time.
  void run_ended(const std::exception_ptr& error, int64_t latency_ns);
  /// All but the model's id and file.
  ModelStats read() const;

  std::atomic<int64_t> running = 0, queued = 0, lanes = 0;
  std::atomic<int64_t> shared_passes = 0, shared_firings = 0;
  std::atomic<int64_t> weight_bytes = 0, run_bytes = 0;

 private:
  std::atomic<int64_t> succeeded_ = 0, failed_ = 0, cancelled_ = 0;
  std::array<std::atomic<float>, 1024> recent_ms_{};
};

}  // namespace actorflow
