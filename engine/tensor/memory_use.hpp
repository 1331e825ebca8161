// Watching and bounding what `allocate` hands out.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace actorflow {

/// The bytes that the pool keeps for later tensors, in the whole process.
int64_t pooled_bytes();

/// Large blocks stay in the pool only while one of these lives. Its owner calls `release_unused` about once a
/// second.
class MemoryPooling {
 public:
  MemoryPooling();
  MemoryPooling(const MemoryPooling&) = delete;
  ~MemoryPooling();

  /// Hands back to the system what nobody has asked for in the last seconds.
  static void release_unused();
};

/// Counts the blocks that one run holds, and fails an allocation that would take it past its allowance.
class MemoryMeter {
 public:
  explicit MemoryMeter(int64_t allowance) : allowance_(allowance) {}

  int64_t peak() const { return peak_; }
  void add(int64_t bytes);
  void subtract(int64_t bytes) { held_ -= bytes; }

  /// While it lives, this thread's allocations count on a meter. That must outlive it.
  class Scope {
   public:
    explicit Scope(const std::shared_ptr<MemoryMeter>& meter);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    const std::shared_ptr<MemoryMeter>* before_;
  };

 private:
  int64_t allowance_;
  std::atomic<int64_t> held_ = 0, peak_ = 0;
};

}  // namespace actorflow
