#include "engine/cluster/replicas.hpp"

#include <algorithm>
#include <tuple>

#include "engine/check.hpp"

namespace actorflow {
namespace {

constexpr double max_slowdown = 1e6;

std::vector<double> slowdowns_of(const ParallelLayout& layout, int copy, const Stragglers& stragglers) {
  std::vector<double> slowdowns(layout.pipeline, 1);
  for (int stage = 0; stage < layout.pipeline; ++stage) {
    const int first = layout.rank_at({stage, copy, 0});
    for (auto slow = stragglers.lower_bound(first); slow != stragglers.lower_bound(first + layout.tensor);
         ++slow)
      slowdowns[stage] = std::max(slowdowns[stage], slow->second);
  }
  return slowdowns;
}

// For each stage, the borders between hosts that lie inside it and whether one lies before the next.
std::vector<int> borders_of(const ParallelLayout& layout, int copy, const Hosts& hosts) {
  std::vector<int> borders;
  for (int stage = 0; stage < layout.pipeline; ++stage) {
    const int first = layout.rank_at({stage, copy, 0});
    borders.push_back(hosts.host_of(first + layout.tensor - 1) - hosts.host_of(first));
    if (stage + 1 < layout.pipeline)
      borders.push_back(hosts.host_of(layout.rank_at({stage + 1, copy, 0})) != hosts.host_of(first) ? 1 : 0);
  }
  return borders;
}

}  // namespace

std::vector<Replica> fold_replicas(const StepWork& work, const Hosts& hosts, const Stragglers& stragglers) {
  const ParallelLayout& layout = work.layout();
  for (const auto& [rank, slowdown] : stragglers) {
    check(rank >= 0 && rank < layout.ranks, "the straggler {} is not among the ranks 0 to {}", rank,
          layout.ranks - 1);
    check(slowdown >= 1 && slowdown <= max_slowdown, "a straggler takes from 1 to {} times as long, not {}",
          max_slowdown, slowdown);
  }
  std::vector<Replica> replicas;
  std::map<std::tuple<int64_t, std::vector<double>, std::vector<int>>, size_t> places;
  for (int copy = 0; copy < layout.data(); ++copy) {
    auto slowdowns = slowdowns_of(layout, copy, stragglers);
    const auto [entry, is_new] =
        places.try_emplace({work.share(copy), slowdowns, borders_of(layout, copy, hosts)}, replicas.size());
    if (is_new) replicas.push_back({copy, 0, std::move(slowdowns)});
    ++replicas[entry->second].count;
  }
  return replicas;
}

}  // namespace actorflow
