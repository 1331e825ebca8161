#pragma once

#include "engine/options/dump_options.hpp"

namespace actorflow {

/// Where this process is in a job.
struct RankInfo {
  int rank = 0;
  int64_t device = 0;
  /// The text of the rank table, if the environment names one.
  std::optional<std::string> table;
};

RankInfo rank_info(const DumpOptions& options);

}  // namespace actorflow
