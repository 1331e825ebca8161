// How long a collective takes by each algorithm, when it has the links to itself.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/cluster/cluster.hpp"
#include "engine/collective/kinds.hpp"

namespace actorflow {

enum class Algorithm : uint8_t {
  ring,
  /// Two binary trees, in which the leaves of one are the inner ranks of the other.
  tree,
  /// Inside each host, with a tree between the hosts for each rank's part.
  hierarchical,
  in_switch,
  /// Straight from each rank to each other.
  direct,
};

/// Fails with the names that are allowed.
Algorithm algorithm_named(std::string_view name);
std::string_view format_as(Algorithm algorithm);

/// How the ranks of a group lie on the hosts.
struct Spread {
  int ranks = 1, hosts = 1;
  /// The ranks of the job on one host, in this group or in its like, which all share that host's adapters.
  int neighbours = 1;
  auto operator<=>(const Spread&) const = default;
};

/// Ranks fill one host after another.
class Hosts {
 public:
  /// With 0 devices per host, all of them are used. Fails if the cluster has no room.
  Hosts(const Cluster& cluster, int ranks, int devices_per_host = 0);

  int devices_per_host() const { return devices_per_host_; }
  int host_of(int rank) const { return rank / devices_per_host_; }
  /// Of all ranks, or of some in rising order.
  Spread spread() const { return {ranks_, host_of(ranks_ - 1) + 1, devices_per_host_}; }
  Spread spread(std::span<const int> members) const;

 private:
  int ranks_, devices_per_host_;
};

struct CollectiveCost {
  Algorithm algorithm = Algorithm::direct;
  /// Only the second part keeps the links busy.
  double latency_us = 0, transfer_us = 0;

  double total_us() const { return latency_us + transfer_us; }
};

/// By the given algorithm, or else the fastest. `bytes` is the size of the whole tensor, as nccl-tests counts
/// it. Fails for an algorithm that cannot do this collective on these ranks.
CollectiveCost collective_cost(const Cluster& cluster, CollectiveKind kind, double bytes,
                               const Spread& spread, std::optional<Algorithm> algorithm = {});

/// The rate that nccl-tests calls bus bandwidth: what each link of a ring would have to carry.
double bus_gb_per_s(CollectiveKind kind, double bytes, int ranks, double time_us);

}  // namespace actorflow
