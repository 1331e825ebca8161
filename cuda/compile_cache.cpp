#include "cuda/compile_cache.hpp"

#include <condition_variable>
#include <deque>
#include <thread>

#include "engine/threads/parallel.hpp"

namespace actorflow::cuda {
namespace {

class CompileThreads {
 public:
  void add(std::function<void()> job) {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
    if (working_ == limit_) return;
    std::thread([this] { work(); }).detach();
    ++working_;
  }

  void dismiss() {
    std::unique_lock lock(mutex_);
    jobs_.clear();
    is_idle_.wait(lock, [&] { return working_ == 0; });
  }

 private:
  void work();

  const int limit_ = available_cores();
  std::mutex mutex_;
  std::condition_variable is_idle_;
  std::deque<std::function<void()>> jobs_;
  int working_ = 0;
};

CompileThreads& threads() {
  static auto* instance = new CompileThreads;
  return *instance;
}

void CompileThreads::work() {
  std::unique_lock lock(mutex_);
  while (!jobs_.empty()) {
    const auto job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
    // After a job, so that at exit it runs before NVIDIA's libraries drop the statics that the job made.
    [[maybe_unused]] static const int registered = std::atexit([] { threads().dismiss(); });
    lock.lock();
  }
  --working_;
  is_idle_.notify_all();
}

}  // namespace

void work_aside(std::function<void()> job) { threads().add(std::move(job)); }

}  // namespace actorflow::cuda
