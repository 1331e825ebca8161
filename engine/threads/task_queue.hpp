#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

namespace actorflow {

/// Later than any due time.
inline constexpr int64_t never = INT64_MAX;

/// Gives up its items in the order of their due times, and equal ones in the order in which they came. Its
/// owner locks it, except for `first_due`.
template <class Item>
class TaskQueue {
 public:
  /// `never` if it is empty.
  int64_t first_due() const { return first_due_.load(std::memory_order_relaxed); }
  int size() const { return static_cast<int>(heap_.size()); }

  void push(int64_t due, Item item) {
    heap_.push_back({std::min(due, never - 1), pushed_++, std::move(item)});
    std::ranges::push_heap(heap_, is_later);
    publish();
  }

  Item pop() {
    std::ranges::pop_heap(heap_, is_later);
    Item item = std::move(heap_.back().item);
    heap_.pop_back();
    publish();
    return item;
  }

  void erase_if(const auto& condition) {
    std::erase_if(heap_, [&](const Entry& entry) { return condition(entry.item); });
    std::ranges::make_heap(heap_, is_later);
    publish();
  }

 private:
  struct Entry {
    int64_t due;
    uint64_t number;
    Item item;
  };

  static bool is_later(const Entry& a, const Entry& b) {
    return a.due != b.due ? a.due > b.due : a.number > b.number;
  }
  void publish() { first_due_.store(heap_.empty() ? never : heap_.front().due, std::memory_order_relaxed); }

  std::vector<Entry> heap_;
  uint64_t pushed_ = 0;
  std::atomic<int64_t> first_due_ = never;
};

}  // namespace actorflow
