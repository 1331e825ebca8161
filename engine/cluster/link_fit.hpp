#pragma once

#include "engine/cluster/collective_times.hpp"

namespace actorflow {

/// The mean of the predictions' relative errors, over the rows of at least so many bytes.
double mean_error(const Cluster& cluster, const CollectiveTimes& times, double least_bytes = 0);

/// The cluster with its bandwidths and latencies moved to match the measurements, most of all those of large
/// sizes. A figure on which none of them depends stays as it is.
Cluster fit_links(Cluster cluster, std::span<const CollectiveTimes> measurements);

}  // namespace actorflow
