#include "engine/cluster/rank_clock.hpp"

#include <algorithm>

#include "engine/cluster/kernel_time.hpp"

namespace actorflow {

RankClock::RankClock(const Cluster& cluster, const Hosts& hosts, const ParallelLayout& layout, int rank,
                     double slowdown, LinkTime links)
    : cluster_(&cluster), hosts_(&hosts), layout_(&layout), rank_(rank), slowdown_(slowdown), links_(links) {}

double RankClock::kernel_us(const NodeWork& node) const {
  return slowdown_ * actorflow::kernel_us(cluster_->device, node);
}

Spread RankClock::spread(const Communication& communication) const {
  if (communication.stages.empty()) {
    const auto [entry, is_new] = spreads_.try_emplace(communication.group);
    if (is_new) entry->second = hosts_->spread(layout_->members(communication.group, rank_));
    return entry->second;
  }
  std::vector<int> members;
  members.reserve(communication.stages.size());
  for (int64_t stage : communication.stages)
    members.push_back(layout_->rank_at({static_cast<int>(stage), layout_->coordinates(rank_).data, 0}));
  return hosts_->spread(members);
}

CollectiveCost RankClock::communication_cost(const NodeWork& node) const {
  if (links_ == LinkTime::instant) return {};
  return collective_cost(*cluster_, node.communication->kind, node.bytes, spread(*node.communication));
}

const PassTimes& RankClock::pass(const StageWork& work, bool is_backward) {
  const auto [entry, is_new] = passes_.try_emplace({&work, is_backward});
  if (is_new) {
    entry->second =
        is_backward ? play(work, work.first_backward, work.first_update) : play(work, 0, work.first_backward);
  }
  return entry->second;
}

PassTimes RankClock::play(const StageWork& work, int32_t first, int32_t end) const {
  PassTimes times{first};
  double host = slowdown_ * cluster_->device.pass_us, device = 0, links = 0;
  for (int32_t place = first; place < end; ++place) {
    const NodeWork& node = work.nodes[place];
    host += slowdown_ * cluster_->device.launch_us;
    double ready = std::max(host, device);
    for (int32_t need : node.needs)
      ready = std::max(ready, need < first ? 0 : times.nodes[need - first].finish);
    if (!node.communication) {
      device = ready + kernel_us(node);
      times.nodes.push_back({ready, device});
    } else if (node.communication->kind != CollectiveKind::transfer) {
      const double start = std::max(ready, links);
      links = start + communication_cost(node).total_us();
      times.nodes.push_back({start, links});
      times.communication_us += links - start;
    } else {
      times.nodes.push_back({ready, ready});
      times.sends.push_back(place);
    }
  }
  times.length_us = std::max({host, device, links});
  return times;
}

}  // namespace actorflow
