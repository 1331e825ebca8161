#pragma once

#include <atomic>

namespace actorflow {

/// Stops the runs that were given it, before their next node.
class Cancellation {
 public:
  /// Safe from any thread, and from a signal handler.
  void cancel() { is_cancelled_.store(true, std::memory_order_relaxed); }
  bool is_cancelled() const { return is_cancelled_.load(std::memory_order_relaxed); }

 private:
  std::atomic<bool> is_cancelled_ = false;
};

}  // namespace actorflow
