#pragma once

#include "engine/trace/trace.hpp"

namespace actorflow {

/// Joins the traces of an MPI job's ranks, with all their ids made distinct and their times on one clock.
Trace merge_traces(std::vector<Trace> ranks);

/// Reads and merges files. Given only the file of a job's rank 0, it finds the others beside it.
Trace read_traces(const std::vector<std::filesystem::path>& paths);

}  // namespace actorflow
