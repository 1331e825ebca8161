#include "engine/cluster/replicas.hpp"

#include <algorithm>
#include <tuple>

#include "engine/check.hpp"

namespace actorflow {
namespace {

constexpr double max_slowdown = 1e6;

// The ranks of one stage of one copy, which are neighbours.
int width_of(const ParallelLayout& layout) { return layout.tensor * layout.context; }

// The slowest rank of each stage of one copy, or else the last of its quickest.
Replica pick_ranks(const ParallelLayout& layout, int copy, const Stragglers& stragglers, bool slowest) {
  const auto slowdown_of = [&](int rank) { return stragglers.contains(rank) ? stragglers.at(rank) : 1; };
  Replica replica;
  for (int stage = 0; stage < layout.pipeline; ++stage) {
    const int first = layout.rank_at({stage, copy, 0});
    int picked = first;
    for (int rank = first + 1; rank < first + width_of(layout); ++rank) {
      if ((slowdown_of(rank) > slowdown_of(picked)) == slowest) picked = rank;
    }
    replica.ranks.push_back(picked);
    replica.slowdowns.push_back(slowdown_of(picked));
  }
  return replica;
}

// For each stage, the borders between hosts that lie inside it and whether one lies before the next.
std::vector<int> borders_of(const ParallelLayout& layout, int copy, const Hosts& hosts) {
  std::vector<int> borders;
  for (int stage = 0; stage < layout.pipeline; ++stage) {
    const int first = layout.rank_at({stage, copy, 0});
    borders.push_back(hosts.host_of(first + width_of(layout) - 1) - hosts.host_of(first));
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
  for (const auto& [slowest, count] : {std::pair{true, 1}, {false, width_of(layout) - 1}}) {
    for (int copy = 0; count > 0 && copy < layout.data(); ++copy) {
      Replica replica = pick_ranks(layout, copy, stragglers, slowest);
      const auto [entry, is_new] = places.try_emplace(
          {work.share(copy), replica.slowdowns, borders_of(layout, copy, hosts)}, replicas.size());
      if (is_new) replicas.push_back(std::move(replica));
      replicas[entry->second].count += count;
    }
  }
  return replicas;
}

}  // namespace actorflow
