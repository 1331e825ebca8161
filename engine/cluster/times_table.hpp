#pragma once

#include "engine/cluster/collective_times.hpp"

namespace actorflow {

/// A table whose header names the columns and their units, or lines of `bytes,time_us` with no header. It may
/// also have columns for the collective and the ranks, and then gives one entry for each pair of those.
std::vector<CollectiveTimes> parse_times_table(std::span<const std::string> lines);

}  // namespace actorflow
