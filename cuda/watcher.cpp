#include "cuda/watcher.hpp"

#include <thread>

#include "engine/threads/clock.hpp"

namespace actorflow::cuda {
namespace {

// A sleep lasts about 0.1 ms, so it starts only where that is lost in the wait. CUDA's own callbacks take
// as long to wake, and never come after a fault.
constexpr int64_t max_spin_ns = 10'000'000;

// Returns whether the wait is over.
bool end_if_reached(cudaEvent_t event, const Watcher::Done& done) {
  std::exception_ptr error;
  try {
    use_device();
    const cudaError_t status = cudaEventQuery(event);
    if (status == cudaErrorNotReady) return false;
    check_cuda(status, "a kernel");
  } catch (...) {
    error = std::current_exception();
  }
  done(error);
  return true;
}

}  // namespace

Watcher::Watcher() {
  std::thread([this] { poll(); }).detach();
}

void Watcher::watch(cudaEvent_t event, Done done) {
  const std::lock_guard lock(mutex_);
  arrivals_.push_back({event, std::move(done)});
  has_arrivals_.notify_one();
}

void Watcher::poll() {
  std::list<Wait> waits;
  for (int64_t last_change = 0;;) {
    {
      std::unique_lock lock(mutex_);
      has_arrivals_.wait(lock, [&] { return !waits.empty() || !arrivals_.empty(); });
      if (!arrivals_.empty()) last_change = now_ns();
      waits.splice(waits.end(), arrivals_);
    }
    waits.remove_if([](const Wait& wait) { return end_if_reached(wait.event, wait.done); });
    if (now_ns() - last_change < max_spin_ns) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

}  // namespace actorflow::cuda
