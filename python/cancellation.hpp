#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "engine/check.hpp"
#include "engine/threads/cancellation.hpp"

namespace actorflow::python {

/// Python's `Cancellation`. Each call has a cancellation of its own, for Ctrl-C, and this one cancels those.
class SharedCancellation {
 public:
  void cancel() {
    const std::lock_guard lock(mutex_);
    is_cancelled_ = true;
    for (const auto& follower : followers_) {
      if (const auto alive = follower.lock()) alive->cancel();
    }
  }

  bool is_cancelled() const { return is_cancelled_; }

  /// Throws `Cancelled` if it is too late, which also ends the retries of `interruptibly`.
  void lead(const std::shared_ptr<Cancellation>& follower) {
    const std::lock_guard lock(mutex_);
    check<Cancelled>(!is_cancelled_, "the run was cancelled");
    std::erase_if(followers_, [](const auto& earlier) { return earlier.expired(); });
    followers_.push_back(follower);
  }

 private:
  std::mutex mutex_;
  std::atomic<bool> is_cancelled_ = false;
  std::vector<std::weak_ptr<Cancellation>> followers_;
};

}  // namespace actorflow::python
