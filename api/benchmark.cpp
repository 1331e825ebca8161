#include "api/benchmark.hpp"

#include <algorithm>
#include <cmath>

#include "engine/check.hpp"
#include "engine/threads/clock.hpp"
#include "engine/threads/limits.hpp"

namespace actorflow {
namespace {

constexpr int max_clients = 4096;
constexpr double warm_up_share = 0.1;

// Milliseconds, by workload.
using Samples = std::vector<std::vector<float>>;

Samples run_client(const std::vector<Workload>& workloads, const RunOptions& options, size_t first,
                   int64_t until) {
  Samples samples(workloads.size());
  do {
    for (size_t round = 0; round < workloads.size(); ++round) {
      const size_t index = (first + round) % workloads.size();
      const int64_t start = now_ns();
      workloads[index].model.run(workloads[index].inputs, options);
      samples[index].push_back(static_cast<float>(now_ns() - start) / 1e6F);
    }
  } while (now_ns() < until);
  return samples;
}

Samples run_clients(const std::vector<Workload>& workloads, const BenchmarkOptions& options, double seconds) {
  const RunOptions run{options.cancellation};
  const int64_t until = now_ns() + static_cast<int64_t>(seconds * 1e9);
  std::vector<std::future<Samples>> running;
  running.reserve(options.clients);
  for (int client = 0; client < options.clients; ++client)
    running.push_back(std::async(std::launch::async, run_client, std::cref(workloads), run, client, until));
  Samples all(workloads.size());
  for (auto& client : running) {
    for (size_t index = 0; const auto& times : client.get())
      std::ranges::copy(times, std::back_inserter(all[index++]));
  }
  return all;
}

Latency latency_of(std::vector<float> times) {
  std::ranges::sort(times);
  const auto percentile = [&](double share) {
    return times[static_cast<size_t>(std::ceil(share * static_cast<double>(times.size()))) - 1];
  };
  return {std::ssize(times), percentile(0.5), percentile(0.99)};
}

}  // namespace

BenchmarkResult benchmark(const std::vector<Workload>& workloads, const BenchmarkOptions& options) {
  check(!workloads.empty(), "a benchmark needs a model");
  check(options.clients >= 1 && options.clients <= max_clients,
        "the number of clients must be from 1 to {}, not {}", max_clients, options.clients);
  check(options.seconds > 0 && options.seconds < 1e9, "a benchmark cannot take {} seconds", options.seconds);
  check_threads_can_start(options.clients);
  run_clients(workloads, options, options.seconds * warm_up_share);
  const int64_t start = now_ns();
  const Samples samples = run_clients(workloads, options, options.seconds);
  const double seconds = static_cast<double>(now_ns() - start) / 1e9;

  BenchmarkResult result;
  std::vector<float> all;
  for (const auto& times : samples) {
    result.each.push_back(latency_of(times));
    all.insert(all.end(), times.begin(), times.end());
  }
  result.overall = latency_of(std::move(all));
  result.runs_per_second = static_cast<double>(result.overall.runs) / seconds;
  return result;
}

}  // namespace actorflow
