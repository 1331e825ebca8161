#include "engine/threads/pool.hpp"

#include <deque>
#include <thread>
#include <utility>

#include "engine/check.hpp"
#include "engine/threads/brief_lock.hpp"
#include "engine/threads/clock.hpp"
#include "engine/threads/float_mode.hpp"
#include "engine/threads/limits.hpp"
#include "engine/threads/loop_meter.hpp"
#include "engine/threads/shared_loop.hpp"

namespace actorflow {
namespace {

// A thread with nothing to do stays awake for the next kernel's loop. Past the first of these times, it lets
// any other thread have its core meanwhile.
constexpr int64_t busy_spin_ns = 60'000, linger_ns = 200'000;
// About what it takes to wake a thread.
constexpr int64_t deferral_ns = 50'000;
// The urgent work may need a lock that a paused loop holds. So in the end that goes on, slot or no slot.
constexpr std::chrono::seconds max_pause(2);

}  // namespace

// What a thread shows to the others while it works.
struct ThreadContext {
  SharedLoop loop;
  // Of its task, or `never` between tasks.
  alignas(64) std::atomic<int64_t> due = never;
  // Other threads walk this list with no lock.
  alignas(64) std::atomic<ThreadContext*> next = nullptr;
};

// A thread that waits for a slot.
struct SleepingThread {
  void give_slot() {
    has_slot = true;
    woken.notify_one();
  }

  std::condition_variable woken;
  bool has_slot = false;
};

// A task, or a thread that is to go on with its own.
struct QueuedWork {
  std::function<void()> work;
  SleepingThread* paused = nullptr;
};

namespace {

struct Served {
  Pool::State* pool = nullptr;
  ThreadContext* context = nullptr;
  // How many threads its loops may use.
  int width = 1;
  bool is_in_loop = false;
  // Only a caller's thread has these.
  const Latch* awaited = nullptr;
  int64_t horizon = never;

  bool may_go_home() const { return awaited != nullptr && awaited->is_open(); }
};
thread_local Served served;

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

}  // namespace

void Latch::open() {
  const std::lock_guard lock(mutex_);
  is_open_.store(true, std::memory_order_release);
  opened_.notify_all();
}

void Latch::wait() {
  std::unique_lock lock(mutex_);
  opened_.wait(lock, [&] { return is_open(); });
}

// The pool has a thread and a context for each slot, and one more of each for every thread that has stepped
// aside in the middle of a task.
struct Pool::State {
  using Lock = std::unique_lock<std::mutex>;

  explicit State(int threads) : threads(threads), free_slots(threads) {}

  ~State() {
    Lock held = lock();
    is_closing = true;
    for (SleepingThread& sleeper : sleepers) sleeper.woken.notify_one();
    held.unlock();
    for (std::thread& worker : workers) worker.join();
  }

  Lock lock() {
    Lock held = lock_briefly(mutex);
    ++lock_count;
    return held;
  }

  int64_t first_due() const { return std::min(ready.first_due(), deferred.first_due()); }

  // These need the lock.

  void add_worker() {
    asleep.reserve(workers.size() + 1);
    vacant.reserve(workers.size() + 1);
    if (contexts.size() == workers.size()) {
      sleepers.emplace_back();
      ThreadContext* last = contexts.empty() ? nullptr : &contexts.back();
      ThreadContext& added = contexts.emplace_back();
      (last == nullptr ? first_context : last->next).store(&added, std::memory_order_release);
    }
    workers.emplace_back(&State::serve, this, std::ref(sleepers.back()));
    asleep.push_back(&sleepers.back());
    vacant.push_back(&contexts.back());
  }

  // Sees to it that another thread can use this one's slot. Returns false if none can be started.
  bool find_substitute() {
    try {
      if (std::ssize(workers) <= threads + stepped_aside) add_worker();
    } catch (const std::exception&) {
      return false;
    }
    ++stepped_aside;
    return true;
  }

  void wake_one() {
    if (free_slots <= 0 || asleep.empty()) return;
    --free_slots;
    ++searching;
    asleep.back()->give_slot();
    asleep.pop_back();
  }

  void wake_for_tasks() {
    for (int wanted = std::min<int>(ready.size() + deferred.size() - searching, free_slots); wanted > 0;
         --wanted)
      wake_one();
  }

  void release_slot() {
    ++free_slots;
    wake_for_tasks();
  }

  // For a thread that stepped aside. It waits in the queue as a task would.
  void regain_slot(Lock& held) {
    SleepingThread self;
    ready.push(served.context->due, {.paused = &self});
    wake_for_tasks();
    if (!self.woken.wait_for(held, max_pause, [&] { return self.has_slot; })) {
      ready.erase_if([&](const QueuedWork& entry) { return entry.paused == &self; });
      --free_slots;
    }
    --stepped_aside;
  }

  // The life of one of the pool's own threads.
  void serve(SleepingThread& self) {
    use_cores_of_process();
    Lock held = lock();
    while (true) {
      self.woken.wait(held, [&] { return self.has_slot || is_closing; });
      if (!std::exchange(self.has_slot, false)) return;
      work_in_slot(held, {}, nullptr);
      asleep.push_back(&self);
      wake_for_tasks();
    }
  }

  // Begins and ends with the lock. The thread comes with a slot, and leaves without.
  void work_in_slot(Lock& held, Served self, const std::function<void()>* start) {
    self.pool = this;
    self.width = threads;
    self.context = vacant.back();
    vacant.pop_back();
    const Override serving(served, self);
    held.unlock();
    if (start != nullptr) {
      set_current_due(0);
      perform(*start);
    }
    if (!work(held)) {
      held = lock();
      ++free_slots;
    }
    --searching;
    vacant.push_back(self.context);
  }

  // These take the lock where they need it.

  void perform(const std::function<void()>& task) {
    {
      const DefaultFloatMode mode;
      task();
    }
    set_current_due(never);
    ++searching;
  }

  bool any_context(const auto& condition) const {
    for (ThreadContext* context = first_context.load(std::memory_order_acquire); context != nullptr;
         context = context->next.load(std::memory_order_acquire)) {
      if (condition(*context)) return true;
    }
    return false;
  }

  bool has_work_under_way(int64_t due) const {
    return any_context([&](const ThreadContext& context) {
      const int64_t own = context.due.load(std::memory_order_relaxed);
      return own != never && own <= due;
    });
  }

  // The queue whose first task should start now on a thread that has been idle so long, or null.
  TaskQueue<QueuedWork>* queue_to_serve(int64_t idle_ns) {
    const int64_t ready_due = ready.first_due(), deferred_due = deferred.first_due();
    if (ready_due != never) return ready_due <= deferred_due ? &ready : &deferred;
    return deferred_due != never && (idle_ns > deferral_ns || !has_work_under_way(deferred_due)) ? &deferred
                                                                                                 : nullptr;
  }

  // Does one share of a loop that is due by then. Returns false if there is none.
  bool help(int64_t due) {
    const Override alone(served.width, 1);
    const Override nested(served.is_in_loop, true);
    return any_context([&](ThreadContext& context) {
      const int64_t shares = context.loop.shares_left();
      if (shares == 0 || context.due.load(std::memory_order_relaxed) > due) return false;
      recruit(shares);  // Each helper wakes the next, so that the owner pays for one only.
      const DefaultFloatMode mode;
      return context.loop.help();
    });
  }

  // Wakes one thread, unless so many are looking for work already.
  void recruit(int64_t wanted) {
    if (free_slots <= 0 || searching >= wanted) return;
    const Lock held = lock();
    wake_one();
  }

  bool should_leave() const {
    const int64_t due = first_due();
    if (served.may_go_home() || free_slots < 0) return true;
    if (due != never) return due > served.horizon;
    // An idle pool keeps a slot for the next caller.
    return callers == 0 && free_slots == 0 && searching >= threads;
  }

  // Does tasks and helps with loops for as long as there is a reason to. Returns true, with the lock, if it
  // has given its slot to a paused thread.
  bool work(Lock& held) {
    int64_t idle_since = 0, idle_ns = 0;
    for (int64_t spins = 0; idle_ns < linger_ns && !should_leave(); ++spins) {
      if (queue_to_serve(idle_ns) != nullptr) {
        held = lock();
        TaskQueue<QueuedWork>* queue = queue_to_serve(idle_ns);
        if (queue == nullptr || queue->first_due() > served.horizon) {
          held.unlock();
          continue;
        }
        const int64_t due = queue->first_due();
        QueuedWork entry = queue->pop();
        if (entry.paused != nullptr) {
          entry.paused->give_slot();
          return true;
        }
        set_current_due(due);
        --searching;
        held.unlock();
        perform([&entry] { std::exchange(entry.work, nullptr)(); });
        if (--unfinished == 0) unfinished.notify_all();
      } else if (!help(std::min(deferred.first_due(), served.horizon))) {
        // Reading the clock takes longer than looking for work.
        if (spins % 8 == 0) {
          const int64_t now = now_ns();
          if (idle_since == 0) idle_since = now;
          idle_ns = now - idle_since;
          if (idle_ns > busy_spin_ns) std::this_thread::yield();
        }
        spin(0);
        continue;
      }
      idle_since = idle_ns = 0;
    }
    return false;
  }

  // Between two shares of a long loop. Another thread takes over, and not this one's stack, since a kernel
  // may keep state in its thread.
  void pause_for_urgent_work() {
    const auto is_needed = [&] { return first_due() < current_due() && !has_free_thread(); };
    if (!is_needed()) return;
    Lock held = lock();
    if (!is_needed() || stepped_aside > 2 * threads || !find_substitute()) return;
    release_slot();
    regain_slot(held);
  }

  bool has_free_thread() const {
    return searching.load(std::memory_order_relaxed) > 0 || free_slots.load(std::memory_order_relaxed) > 0;
  }

  // For a task that waits for other tasks.
  void step_aside_until(Latch& done, const std::function<void()>& start) {
    Lock held = lock();
    check(find_substitute(), "cannot start a thread to stand in for one that waits");
    held.unlock();
    const int64_t due = current_due();
    start();
    set_current_due(due);
    held = lock();
    if (done.is_open()) {
      --stepped_aside;
      return;
    }
    release_slot();
    held.unlock();
    done.wait();
    held = lock();
    regain_slot(held);
  }

  const int threads;
  std::atomic<ThreadContext*> first_context = nullptr;

  // Threads that look for work read these again and again, with no lock.
  alignas(64) std::atomic<int> free_slots;
  // The threads that hold a slot and have no task.
  std::atomic<int> searching = 0;
  // The callers that hold a slot.
  std::atomic<int> callers = 0;
  TaskQueue<QueuedWork> ready, deferred;

  alignas(64) std::mutex mutex;
  int64_t lock_count = 0;
  std::atomic<int> unfinished = 0;
  int stepped_aside = 0;
  bool is_closing = false;
  std::vector<SleepingThread*> asleep;
  std::vector<ThreadContext*> vacant;
  std::deque<SleepingThread> sleepers;
  std::deque<ThreadContext> contexts;
  std::vector<std::thread> workers;
};

Pool::Pool(int threads) {
  check(threads >= 1 && threads <= max_threads, "the thread count must be from 1 to {}, not {}", max_threads,
        threads);
  check_threads_can_start(threads);
  state_ = std::make_unique<State>(threads);
  const auto held = state_->lock();
  for (int count = 0; count < threads; ++count) state_->add_worker();
}

Pool::~Pool() { wait_until_idle(); }

int Pool::threads() const { return state_->threads; }

void Pool::wait_until_idle() {
  for (int left = state_->unfinished; left != 0; left = state_->unfinished) state_->unfinished.wait(left);
}

void Pool::post(int64_t due, std::function<void()> work) {
  Task task{due, std::move(work)};
  post({&task, 1});
}

void Pool::post(std::span<Task> tasks) {
  const auto held = state_->lock();
  state_->unfinished += static_cast<int>(tasks.size());
  for (Task& task : tasks) state_->ready.push(task.due, {std::move(task.work)});
  state_->wake_for_tasks();
}

void Pool::defer(int64_t due, std::function<void()> work) {
  const auto held = state_->lock();
  ++state_->unfinished;
  state_->deferred.push(due, {std::move(work)});
  state_->wake_for_tasks();
}

void Pool::run_until(Latch& done, const std::function<void()>& start, int64_t horizon) {
  State& state = *state_;
  if (served.pool == &state) {
    state.step_aside_until(done, start);
  } else if (auto held = state.lock(); state.free_slots > 0) {
    ++state.callers;
    --state.free_slots;
    state.work_in_slot(held, {.awaited = &done, .horizon = horizon}, &start);
    --state.callers;
    state.wake_for_tasks();
  } else {
    held.unlock();
    post(0, start);
  }
  done.wait();
}

bool Pool::should_yield(int64_t due) const {
  return state_->first_due() < due || (due != never && due > served.horizon) || served.may_go_home();
}

bool Pool::has_free_thread() const { return state_->has_free_thread(); }

int64_t Pool::lock_count() const {
  const std::lock_guard held(state_->mutex);
  return state_->lock_count;
}

bool Pool::on_pool_thread() { return served.pool != nullptr; }

int64_t Pool::current_due() { return served.context->due.load(std::memory_order_relaxed); }

void Pool::set_current_due(int64_t due) {
  // Other threads read it often, so a needless store would cost them their copies.
  if (current_due() != due) served.context->due.store(due, std::memory_order_relaxed);
}

void detail::fork_join(int64_t count, double item_ns, RangeBody body, const void* closure) {
  LoopMeter meter;
  if (served.pool == nullptr || served.is_in_loop) return body(closure, 0, count);

  const Override nested_loops_are_serial(served.width, 1);
  const Override nested(served.is_in_loop, true);
  const int threads = served.pool->threads;
  served.pool->recruit(count - 1);
  const double own_part = served.context->loop.run(count, item_ns, threads, body, closure,
                                                   [] { served.pool->pause_for_urgent_work(); });
  meter.speedup = 1 / std::max(own_part, 1.0 / threads);
}

int parallel_width() { return served.width; }

int available_cores() {
  static const int cores = std::min({affinity_cores(), quota_cores(), Pool::max_threads});
  return cores;
}

}  // namespace actorflow
