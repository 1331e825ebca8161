#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <span>

#include "engine/threads/task_queue.hpp"

namespace actorflow {

/// Opens once, and may be destroyed as soon as a wait for it returns.
class Latch {
 public:
  void open();
  void wait();
  bool is_open() const { return is_open_.load(std::memory_order_acquire); }

 private:
  std::atomic<bool> is_open_ = false;
  std::mutex mutex_;
  std::condition_variable opened_;
};

/// The threads that actors and kernels share. It has a slot for each of `threads`, and only a thread that
/// holds one works, whether it is the pool's own or a caller's.
///
/// Due times only order the work: 0 is the most urgent. A long parallel loop pauses for a task that is due
/// before its own.
class Pool {
 public:
  static constexpr int max_threads = 255;

  /// It must not throw.
  struct Task {
    int64_t due;
    std::function<void()> work;
  };

  explicit Pool(int threads);
  ~Pool();

  int threads() const;

  /// Queues tasks. The one that is due first runs first.
  void post(int64_t due, std::function<void()> work);
  void post(std::span<Task> tasks);
  /// Queues a task that gains by starting late. A free thread first helps with the work that is due before
  /// it. Once there has been nothing to help with for some tens of microseconds, it starts the task.
  void defer(int64_t due, std::function<void()> work);

  /// Waits for all the tasks that were queued.
  void wait_until_idle();

  /// Calls `start` and returns once `done` opens. If a slot is free, the caller works for the pool meanwhile,
  /// which spares a short run two thread switches. It takes on nothing that is due after `horizon`, since
  /// that might keep it long after `done` has opened.
  void run_until(Latch& done, const std::function<void()>& start, int64_t horizon = never);

  /// Whether a task should post its next part, which is due then, and return: something more urgent waits, or
  /// its thread is a caller's that should not be held up by it. With `never`, whether the thread
  /// is wanted for anything else at all.
  bool should_yield(int64_t due) const;
  /// Whether some thread could start a new task at once.
  bool has_free_thread() const;
  /// How many times its one lock has been taken.
  int64_t lock_count() const;

  /// Whether this thread is working for some pool.
  static bool on_pool_thread();
  /// When the work that this thread is doing for its pool is due.
  static int64_t current_due();
  static void set_current_due(int64_t due);

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace actorflow
