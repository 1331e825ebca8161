#include "engine/cluster/link_fit.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace actorflow {
namespace {

// Training moves messages of about this size and more, so smaller ones count for less.
constexpr double full_weight_bytes = 32 << 20;

double predicted_us(const Cluster& cluster, const CollectiveTimes& times, double bytes) {
  const Spread spread = Hosts(cluster, times.ranks, times.devices_per_host).spread();
  return collective_cost(cluster, times.kind.value(), bytes, spread).total_us();
}

double misfit(const Cluster& cluster, std::span<const CollectiveTimes> measurements) {
  double total = 0;
  for (const CollectiveTimes& times : measurements) {
    for (const auto& [bytes, time_us] : times.rows) {
      const double weight = std::min(1.0, (bytes + 1) / full_weight_bytes);
      total += weight * std::pow(std::log(predicted_us(cluster, times, bytes) / time_us), 2);
    }
  }
  return total;
}

// Hosts as large as those that were measured, and a network where there were several.
void make_room(Cluster& cluster, const CollectiveTimes& times) {
  cluster.host.devices = std::max<double>(cluster.host.devices, times.devices_per_host);
  const double per_host = times.devices_per_host > 0 ? times.devices_per_host : cluster.host.devices;
  if (times.ranks > per_host && cluster.network.adapters_per_host == 0)
    cluster.network = {per_host, cluster.host.link_bandwidth_gb_per_s, cluster.host.link_latency_us};
}

}  // namespace

double mean_error(const Cluster& cluster, const CollectiveTimes& times, double least_bytes) {
  double total = 0, count = 0;
  for (const auto& [bytes, time_us] : times.rows) {
    if (bytes < least_bytes) continue;
    total += std::abs(predicted_us(cluster, times, bytes) / time_us - 1);
    ++count;
  }
  return count > 0 ? total / count : 0;
}

// A search along each figure: the choice of algorithm puts kinks in the misfit, which would trip a gradient.
Cluster fit_links(Cluster cluster, std::span<const CollectiveTimes> measurements) {
  for (const CollectiveTimes& times : measurements) make_room(cluster, times);
  using Move = void (*)(Cluster&, double factor);
  constexpr Move moves[] = {[](Cluster& c, double factor) { c.network.adapter_bandwidth_gb_per_s *= factor; },
                            [](Cluster& c, double factor) { c.host.switch_bandwidth_gb_per_s *= factor; },
                            [](Cluster& c, double factor) { c.host.link_bandwidth_gb_per_s *= factor; },
                            [](Cluster& c, double factor) { c.network.latency_us *= factor; },
                            [](Cluster& c, double factor) { c.host.switch_latency_us *= factor; },
                            [](Cluster& c, double factor) { c.host.link_latency_us *= factor; },
                            // A switch and its links cap each other, so neither may gain from rising alone.
                            [](Cluster& c, double factor) {
                              c.host.switch_bandwidth_gb_per_s *= std::max(factor, 1.0);
                              c.host.link_bandwidth_gb_per_s *= std::max(factor, 1.0);
                            }};
  double best = misfit(cluster, measurements);
  // Only the best of all moves is made, or another figure would make up for the error of one.
  constexpr int reach = 128;
  for (double step = 1.03; step > 1.0001;) {
    std::optional<Cluster> better;
    const double enough = best * (1 - 1e-3) - 1e-12;
    for (Move move : moves) {
      for (int steps = -reach; steps <= reach; ++steps) {
        Cluster moved = cluster;
        move(moved, std::pow(step, steps));
        if (const double left = misfit(moved, measurements); left < std::min(best, enough)) {
          best = left;
          better = std::move(moved);
        }
      }
    }
    if (better) {
      cluster = std::move(*better);
    } else {
      step = std::pow(step, 0.1);
    }
  }
  cluster.validate();
  return cluster;
}

}  // namespace actorflow
