// All use of oneTBB is in this file.
#include "engine/threads/pool.hpp"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <algorithm>
#include <map>
#include <thread>
#include <utility>

#include "engine/check.hpp"
#include "engine/threads/float_mode.hpp"
#include "engine/threads/hand_over.hpp"
#include "engine/threads/limits.hpp"
#include "engine/threads/loop_meter.hpp"
#include "engine/threads/shared_loop.hpp"

namespace actorflow {
namespace {

// Some tens of microseconds.
constexpr int64_t linger_spins = 2000;

// The pool that this thread works for, and how many threads its loops may use.
struct Served {
  Pool::State* pool = nullptr;
  int width = 1;
};
thread_local Served served;
// What this thread waits for, if it is a caller's.
thread_local const Latch* awaited = nullptr;

template <class T>
class Override {
 public:
  Override(T& variable, T value) : variable_(variable), before_(std::exchange(variable, value)) {}
  Override(const Override&) = delete;
  ~Override() { variable_ = before_; }

 private:
  T& variable_;
  T before_;
};

// oneTBB starts a worker when it is first wanted, from another worker, and aborts the process if it cannot.
// So the workers of all pools start ahead of need, after a trial, and oneTBB may have no more than those.
class Workers {
 public:
  explicit Workers(int count) : count_(count) {
    const std::lock_guard lock(mutex);
    if (const int needed = std::min(wanted + count, Pool::max_threads); needed > started) start(needed);
    wanted += count;
  }
  Workers(const Workers&) = delete;
  ~Workers() { wanted -= count_; }

 private:
  static void start(int total) {
    check_threads_can_start(total - started);
    started = total;
    // The lowest limit holds, so the last one must go. This also lifts the one from the number of cores.
    static std::unique_ptr<tbb::global_control> limit;
    limit = std::make_unique<tbb::global_control>(tbb::global_control::max_allowed_parallelism, total + 1);

    // Each task holds its worker until all have one. Those that are busy elsewhere have started anyway.
    std::mutex meeting;
    std::condition_variable all_came;
    int missing = total + 1;
    const auto meet = [&, deadline = std::chrono::steady_clock::now() + max_start_wait] {
      take_over(&missing);
      std::unique_lock lock(meeting);
      if (--missing == 0) all_came.notify_all();
      all_came.wait_until(lock, deadline, [&] { return missing == 0; });
      lock.unlock();
      hand_over(&missing);
    };
    hand_over(&missing);
    tbb::task_group group;
    tbb::task_arena(total + 1, 1).execute([&] {
      for (int worker = 0; worker < total; ++worker) group.run(meet);
      group.run_and_wait(meet);
    });
    take_over(&missing);
  }

  static constexpr std::chrono::milliseconds max_start_wait{100};
  static inline std::mutex mutex;
  static inline std::atomic<int> wanted = 0;
  static inline int started = 0;
  int count_;
};

}  // namespace

void Latch::open() {
  const std::lock_guard lock(mutex_);
  is_open_.store(true, std::memory_order_release);
  hold_.reset();
  opened_.notify_all();
}

void Latch::hold(std::shared_ptr<void> token) {
  const std::lock_guard lock(mutex_);
  if (!is_open()) hold_ = std::move(token);
}

void Latch::wait() {
  std::unique_lock lock(mutex_);
  opened_.wait(lock, [&] { return is_open(); });
}

// oneTBB's workers fill all slots but one. That one is for a blocking caller, and while none is there, a
// thread of our own stands in. With a worker for every slot, a caller would find them all taken by workers
// that only spin.
struct Pool::State {
  explicit State(int threads) : threads(threads), workers(threads - 1), arena(threads, 1), loops(threads) {}

  // Returns false if there was no task.
  bool run_most_urgent() {
    std::unique_lock lock(mutex);
    if (queue.empty()) return false;
    auto entry = queue.extract(queue.begin());
    first_due.store(queue.empty() ? INT64_MAX : queue.begin()->first, std::memory_order_relaxed);
    lock.unlock();
    {
      const Override serving(served, Served{this, threads});
      const DefaultFloatMode mode;
      std::exchange(entry.mapped(), nullptr)();
    }
    lock.lock();
    if (--unfinished > 0) return true;
    Latch* idle = std::exchange(stand_in_may_leave, nullptr);
    is_idle.notify_all();
    lock.unlock();
    if (idle != nullptr) idle->open();
    return true;
  }

  // Calls `start`, and then does the pool's work until `done` opens.
  void work_until(Latch& done, const std::function<void()>& start) {
    const Override serving(served, Served{this, threads});
    const Override<const Latch*> waiting(awaited, &done);
    if (threads == 1) return work_alone(done, start);
    arena.execute([&] {
      const DefaultFloatMode mode;  // In here, since oneTBB sets the mode of the arena's first user.
      start();
      if (done.is_open()) return;
      tbb::task_group group;
      done.hold(std::make_shared<tbb::task_handle>(group.defer([] {})));
      group.wait();
    });
  }

  // oneTBB would add a worker to an arena of one as soon as a task was queued in it.
  void work_alone(Latch& done, const std::function<void()>& start) {
    const DefaultFloatMode mode;
    start();
    if (done.is_open()) return;
    done.hold({nullptr, [this](void*) {
                 const std::lock_guard lock(mutex);
                 has_work.notify_all();
               }});
    while (!done.is_open()) {
      if (run_most_urgent()) continue;
      std::unique_lock lock(mutex);
      has_work.wait(lock, [&] { return done.is_open() || !queue.empty(); });
    }
  }

  void stand_in() {
    std::unique_lock lock(mutex);
    while (true) {
      needs_stand_in.wait(lock,
                          [&] { return is_closing || (unfinished > 0 && !is_slot_taken.exchange(true)); });
      if (is_closing) return;
      Latch idle;
      stand_in_may_leave = &idle;
      lock.unlock();
      work_until(idle, [] {});
      idle.wait();
      lock.lock();
      is_slot_taken = false;
    }
  }

  void issue_ticket(auto task) {
    arena.enqueue(tickets.defer([this, task] {
      take_over(&arena);
      task();
      hand_over(&tickets);
    }));
  }

  void offer_slot() {
    if (is_slot_taken) return;
    const std::lock_guard lock(mutex);
    needs_stand_in.notify_one();
  }

  // Sees to it that every other thread has a task to help with loops, which it starts when it has nothing
  // else.
  void recruit() {
    offer_slot();
    while (helpers.load(std::memory_order_relaxed) < threads - 1) {
      ++helpers;
      issue_ticket([this] { help(); });
    }
  }

  // It stays for the next kernel's loop. Going back to oneTBB after each costs small models 5% of their
  // time.
  void help() {
    const Override serving(served, Served{this, 1});
    const DefaultFloatMode mode;
    const auto is_wanted_elsewhere = [&] {
      return first_due.load(std::memory_order_relaxed) != INT64_MAX ||
             (awaited != nullptr && awaited->is_open());
    };
    for (int64_t spins = 0; spins < linger_spins && !is_wanted_elsewhere(); ++spins) {
      if (std::ranges::any_of(loops, &SharedLoop::help)) spins = 0;
      spin(spins);
    }
    --helpers;
  }

  int threads;
  Workers workers;
  tbb::task_arena arena;
  // By slot.
  std::vector<SharedLoop> loops;
  std::atomic<int> helpers = 0;
  tbb::task_group tickets;
  std::atomic<bool> is_slot_taken = false;
  std::atomic<int64_t> first_due = INT64_MAX;

  std::mutex mutex;
  std::condition_variable has_work, needs_stand_in, is_idle;
  std::multimap<int64_t, std::function<void()>> queue;
  int64_t unfinished = 0;
  Latch* stand_in_may_leave = nullptr;
  bool is_closing = false;
  std::thread stand_in_thread;
};

Pool::Pool(int threads) {
  check(threads >= 1 && threads <= max_threads, "the thread count must be from 1 to {}, not {}", max_threads,
        threads);
  state_ = std::make_unique<State>(threads);
  hand_over(&state_->arena);
  check_threads_can_start(1);
  state_->stand_in_thread = std::thread(&State::stand_in, state_.get());
}

Pool::~Pool() {
  wait_until_idle();
  {
    const std::lock_guard lock(state_->mutex);
    state_->is_closing = true;
    state_->needs_stand_in.notify_one();
  }
  state_->stand_in_thread.join();
  state_->arena.execute([&] { state_->tickets.wait(); });
  take_over(&state_->tickets);
}

int Pool::threads() const { return state_->threads; }

void Pool::wait_until_idle() {
  std::unique_lock lock(state_->mutex);
  state_->is_idle.wait(lock, [&] { return state_->unfinished == 0; });
}

void Pool::post(int64_t due, std::function<void()> task) {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  ++state.unfinished;
  state.queue.emplace(due, std::move(task));
  state.first_due = state.queue.begin()->first;
  // A ticket is good for whichever task is the most urgent by then.
  if (state.threads > 1) state.issue_ticket([&state] { state.run_most_urgent(); });
  (state.is_slot_taken ? state.has_work : state.needs_stand_in).notify_one();
}

void Pool::run_until(Latch& done, const std::function<void()>& start) {
  State& state = *state_;
  if (served.pool == &state) {
    state.work_until(done, start);
  } else if (state.is_slot_taken.exchange(true)) {
    post(0, start);
  } else {
    state.work_until(done, start);
    state.is_slot_taken = false;
    if (state.first_due != INT64_MAX) state.offer_slot();
  }
  done.wait();
}

bool Pool::should_yield(int64_t due) const {
  return state_->first_due.load(std::memory_order_relaxed) < due ||
         (awaited != nullptr && awaited->is_open());
}

bool Pool::on_pool_thread() { return served.pool != nullptr; }

void detail::fork_join(int64_t count, double item_ns, RangeBody body, const void* closure) {
  LoopMeter meter;
  if (served.width <= 1) return body(closure, 0, count);

  const Override nested_loops_are_serial(served.width, 1);
  served.pool->recruit();
  SharedLoop& loop = served.pool->loops[tbb::this_task_arena::current_thread_index()];
  const double own_part = loop.run(count, item_ns, served.pool->threads, body, closure);
  meter.speedup = 1 / std::max(own_part, 1.0 / served.pool->threads);
}

int parallel_width() { return served.width; }

int available_cores() {
  static const int cores = std::min({tbb::info::default_concurrency(), quota_cores(), Pool::max_threads});
  return cores;
}

}  // namespace actorflow
