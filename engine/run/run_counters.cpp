#include "engine/run/run_counters.hpp"

#include <algorithm>
#include <cmath>

#include "engine/error.hpp"

namespace actorflow {

void RunCounters::run_ended(const std::exception_ptr& error, int64_t latency_ns) {
  try {
    if (error) std::rethrow_exception(error);
    const int64_t count = succeeded_.load(std::memory_order_relaxed);
    recent_ms_[count % recent_ms_.size()].store(static_cast<float>(latency_ns) / 1e6F,
                                                std::memory_order_relaxed);
    succeeded_.store(count + 1, std::memory_order_release);
  } catch (const Cancelled&) {
    ++cancelled_;
  } catch (...) {
    ++failed_;
  }
}

ModelStats RunCounters::read() const {
  ModelStats stats{.runs = succeeded_,
                   .failed = failed_,
                   .cancelled = cancelled_,
                   .running = running,
                   .queued = queued,
                   .lanes = lanes,
                   .shared_passes = shared_passes,
                   .shared_firings = shared_firings,
                   .weight_bytes = weight_bytes,
                   .run_bytes = run_bytes};
  std::vector<float> times(recent_ms_.begin(),
                           recent_ms_.begin() + std::min(stats.runs, std::ssize(recent_ms_)));
  if (times.empty()) return stats;
  const auto quantile = [&](double share) {
    const auto place = times.begin() + std::lround(std::ceil(share * static_cast<double>(times.size()))) - 1;
    std::ranges::nth_element(times, place);
    return *place;
  };
  stats.p50_ms = quantile(0.5);
  stats.p90_ms = quantile(0.9);
  stats.p99_ms = quantile(0.99);
  return stats;
}

}  // namespace actorflow
