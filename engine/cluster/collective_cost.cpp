#include "engine/cluster/collective_cost.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "engine/multiples.hpp"
#include "engine/named.hpp"

namespace actorflow {
namespace {

constexpr auto algorithm_names =
    std::to_array<std::string_view>({"ring", "tree", "hierarchical", "in-switch", "direct"});

// A short message carries its own flags, which doubles its size and spares each step most of its handshake.
// Between hosts it also passes through the hosts' memory, which halves its speed again.
constexpr double flagged_size = 2, flagged_size_between_hosts = 4, flagged_latency = 1.0 / 6;

using Offer = std::optional<CollectiveCost>;

Offer faster(const Offer& a, const Offer& b) { return !a || (b && b->total_us() < a->total_us()) ? b : a; }

// A tensor passes through a tree in chunks, and the links idle while the first and the last are on their way.
// Smaller chunks shorten that but add handshakes, and at the best size both cost the same.
CollectiveCost pipelined(CollectiveCost cost) {
  cost.latency_us += 2 * std::sqrt(cost.latency_us * cost.transfer_us);
  return cost;
}

// The part of the tensor that passes each link of a ring.
double ring_share(CollectiveKind kind, int ranks) {
  if (row_of(kind).has_root && !row_of(kind).scatters) return 1;
  return (row_of(kind).shares_sum() ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

int tree_depth(int ranks) { return std::bit_width(static_cast<unsigned>(ranks - 1)); }

class Pricing {
 public:
  Pricing(const Cluster& cluster, CollectiveKind kind, double bytes, const Spread& spread)
      : cluster_(cluster), kind_(kind), bytes_(bytes), spread_(spread) {}

  Offer by(Algorithm algorithm) const {
    switch (algorithm) {
      case Algorithm::ring:
        return ring();
      case Algorithm::tree:
        return tree();
      case Algorithm::hierarchical:
        return hierarchical();
      case Algorithm::in_switch:
        return in_switch();
      case Algorithm::direct:
        return direct();
    }
    return {};
  }

  Offer fastest() const {
    Offer best;
    for (size_t index = 0; index < algorithm_names.size(); ++index)
      best = faster(best, by(static_cast<Algorithm>(index)));
    return best;
  }

 private:
  int per_host() const { return spread_.ranks / spread_.hosts; }
  int passes() const { return row_of(kind_).shares_sum() ? 2 : 1; }

  double adapter_share() const {
    const Cluster::Network& network = cluster_.network;
    return network.adapter_bandwidth_gb_per_s * std::min(1.0, network.adapters_per_host / spread_.neighbours);
  }

  // A host's members each lead one ring or tree out of it, through their own share of the adapters.
  double narrowest_link() const {
    constexpr double unused = std::numeric_limits<double>::infinity();
    return std::min(spread_.ranks > spread_.hosts ? cluster_.host.link_bandwidth_gb_per_s : unused,
                    spread_.hosts > 1 ? per_host() * adapter_share() : unused);
  }

  double steps_us(int inside_hosts, int between_hosts) const {
    return inside_hosts * cluster_.host.link_latency_us + between_hosts * cluster_.network.latency_us;
  }

  CollectiveCost flagged(const CollectiveCost& bulk) const {
    return {bulk.algorithm, bulk.latency_us * flagged_latency,
            bulk.transfer_us * (spread_.hosts > 1 ? flagged_size_between_hosts : flagged_size)};
  }

  Offer ring() const {
    if (row_of(kind_).is_pairwise()) return {};
    const CollectiveCost bulk{Algorithm::ring,
                              passes() * steps_us(spread_.ranks - spread_.hosts, spread_.hosts - 1),
                              transfer_us(ring_share(kind_, spread_.ranks) * bytes_, narrowest_link())};
    return faster(bulk, flagged(bulk));
  }

  CollectiveCost bulk_tree() const {
    const int inside = tree_depth(static_cast<int>(divide_up(spread_.ranks, spread_.hosts)));
    const double share = spread_.ranks > 2 ? passes() : 1;
    return {Algorithm::tree, passes() * steps_us(inside, tree_depth(spread_.hosts)),
            transfer_us(share * bytes_, narrowest_link())};
  }

  Offer tree() const {
    if (row_of(kind_).scatters || row_of(kind_).gathers()) return {};
    const CollectiveCost bulk = bulk_tree();
    return spread_.ranks > 2 ? faster(pipelined(bulk), pipelined(flagged(bulk)))
                             : faster(bulk, flagged(bulk));
  }

  // The two levels use different links, so they work on successive chunks at once.
  Offer hierarchical() const {
    if (!row_of(kind_).shares_sum() || spread_.hosts == 1 || per_host() == 1) return {};
    const auto inside = Pricing(cluster_, kind_, bytes_, {per_host(), 1, spread_.neighbours}).fastest();
    const auto between =
        Pricing(cluster_, kind_, bytes_ / per_host(), {spread_.hosts, spread_.hosts, spread_.neighbours})
            .bulk_tree();
    return pipelined({Algorithm::hierarchical, inside->latency_us + between.latency_us,
                      std::max(inside->transfer_us, between.transfer_us)});
  }

  // Each rank sends its tensor up, and then the one part of the sum that it was given, over its own link.
  Offer in_switch() const {
    const Cluster::Host& host = cluster_.host;
    if (!row_of(kind_).shares_sum() || spread_.hosts > 1 || host.switch_bandwidth_gb_per_s == 0) return {};
    return {{Algorithm::in_switch, std::max(host.switch_latency_us, steps_us(passes(), 0)),
             transfer_us(bytes_ + bytes_ / spread_.ranks,
                         std::min(host.switch_bandwidth_gb_per_s, narrowest_link()))}};
  }

  Offer direct() const {
    if (!row_of(kind_).is_pairwise()) return {};
    const double part = bytes_ / spread_.ranks;
    const double inside = transfer_us(part * (per_host() - 1), cluster_.host.link_bandwidth_gb_per_s);
    if (spread_.hosts == 1) return {{Algorithm::direct, steps_us(1, 0), inside}};
    return {{Algorithm::direct, steps_us(0, 1),
             std::max(inside, transfer_us(part * (spread_.ranks - per_host()), adapter_share()))}};
  }

  const Cluster& cluster_;
  CollectiveKind kind_;
  double bytes_;
  Spread spread_;
};

}  // namespace

Algorithm algorithm_named(std::string_view name) {
  return enum_named<Algorithm>("algorithm", algorithm_names, name);
}
std::string_view format_as(Algorithm algorithm) { return algorithm_names[static_cast<size_t>(algorithm)]; }

Hosts::Hosts(const Cluster& cluster, int ranks, int devices_per_host) : ranks_(ranks) {
  const auto installed = static_cast<int>(cluster.host.devices);
  check(ranks >= 1, "there must be at least one rank, not {}", ranks);
  check(devices_per_host >= 0 && devices_per_host <= installed,
        "{} devices per host are asked for, but the cluster's hosts have {}", devices_per_host, installed);
  devices_per_host_ = std::min(ranks, devices_per_host > 0 ? devices_per_host : installed);
  check(ranks == devices_per_host_ || cluster.network.adapters_per_host > 0,
        "{} ranks need several hosts of {} devices, but the cluster has no network", ranks,
        devices_per_host_);
}

Spread Hosts::spread(std::span<const int> members) const {
  int hosts = 1;
  for (size_t index = 1; index < members.size(); ++index)
    hosts += host_of(members[index]) != host_of(members[index - 1]) ? 1 : 0;
  return {static_cast<int>(members.size()), hosts, devices_per_host_};
}

CollectiveCost collective_cost(const Cluster& cluster, CollectiveKind kind, double bytes,
                               const Spread& spread, std::optional<Algorithm> algorithm) {
  check(bytes >= 0, "a collective cannot move {} bytes", bytes);
  if (spread.ranks == 1) return {};
  const Pricing pricing(cluster, kind, bytes, spread);
  Offer cost = algorithm ? pricing.by(*algorithm) : pricing.fastest();
  if (!cost) {
    fail("this cluster has no {} {} for {} ranks on {} host(s)", *algorithm, kind, spread.ranks,
         spread.hosts);
  }
  cost->latency_us += cluster.device.kernel_us;
  return *cost;
}

double bus_gb_per_s(CollectiveKind kind, double bytes, int ranks, double time_us) {
  return time_us > 0 ? ring_share(kind, ranks) * bytes / (time_us * 1e3) : 0;
}

}  // namespace actorflow
