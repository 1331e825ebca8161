#pragma once

#include "engine/cluster/collective_times.hpp"

namespace actorflow {

/// The in-place times of each test in the output of nccl-tests, or nothing if the lines hold no result of it.
/// A test that does not name its collective has that of `given`, or else the one that its results show.
std::vector<CollectiveTimes> parse_nccl_log(std::span<const std::string> lines, const CollectiveTimes& given);

}  // namespace actorflow
