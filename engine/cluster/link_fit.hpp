#pragma once

#include "engine/cluster/collective_cost.hpp"

namespace actorflow {

/// One collective on one group of ranks, measured at several sizes.
struct CollectiveTimes {
  struct Row {
    double bytes, time_us;
  };

  std::optional<CollectiveKind> kind;
  int ranks = 0;
  /// 0 for all that a host has.
  int devices_per_host = 0;
  std::vector<Row> rows;
};

/// From the output of nccl-tests, of which it takes the in-place times, or from lines of `bytes,time_us`.
/// What `given` sets overrides what the text says. Fails unless the collective and the ranks are then known.
CollectiveTimes parse_collective_times(std::string_view text, CollectiveTimes given = {});
CollectiveTimes read_collective_times(const std::filesystem::path& path, const CollectiveTimes& given = {});

/// The mean of the predictions' relative errors, over the rows of at least so many bytes.
double mean_error(const Cluster& cluster, const CollectiveTimes& times, double least_bytes = 0);

/// The cluster with its bandwidths and latencies moved to match the measurements, most of all those of large
/// sizes. A figure on which none of them depends stays as it is.
Cluster fit_links(Cluster cluster, std::span<const CollectiveTimes> measurements);

}  // namespace actorflow
