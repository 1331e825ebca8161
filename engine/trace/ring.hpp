#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <span>

#include "engine/trace/records.hpp"

namespace actorflow {

/// One thread's records on their way to the file. Only that thread pushes, and one at a time takes.
class Ring {
 public:
  explicit Ring(uint8_t thread) : thread_(thread) {}

  /// Returns whether it has room for another. If not, it must be emptied first.
  bool push(const MessageRecord& message) {
    const uint64_t head = head_.load(std::memory_order_relaxed);
    (records_[head % capacity] = message).thread = thread_;
    head_.store(head + 1, std::memory_order_release);
    return head + 1 - tail_.load(std::memory_order_acquire) < capacity;
  }

  uint64_t pushed() const { return head_.load(std::memory_order_acquire); }
  bool is_empty() const { return pushed() == tail_.load(std::memory_order_relaxed); }

  /// Hands over what is left of the first `count` records, in one piece or two.
  void take(uint64_t count, const auto& consume) {
    for (uint64_t tail = tail_.load(std::memory_order_relaxed); tail < count;) {
      const uint64_t length = std::min(count - tail, capacity - tail % capacity);
      consume(std::span<const MessageRecord>(records_).subspan(tail % capacity, length));
      tail_.store(tail += length, std::memory_order_release);
    }
  }

 private:
  static constexpr uint64_t capacity = 4096;

  alignas(64) std::array<MessageRecord, capacity> records_;
  std::atomic<uint64_t> head_ = 0, tail_ = 0;
  uint8_t thread_;
};

}  // namespace actorflow
