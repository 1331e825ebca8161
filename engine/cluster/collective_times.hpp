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

/// Each test in the output of nccl-tests, or each collective and number of ranks in a table of sizes and
/// times. `given` supplies what the text leaves out. Fails where the collective, the ranks or a unit is then
/// in doubt.
std::vector<CollectiveTimes> parse_collective_times(std::string_view text, const CollectiveTimes& given = {});
std::vector<CollectiveTimes> read_collective_times(const std::filesystem::path& path,
                                                   const CollectiveTimes& given = {});

/// From a name as files spell it, such as `AllReduce` or `alltoall_perf`.
CollectiveKind collective_spelled(std::string name);

}  // namespace actorflow
