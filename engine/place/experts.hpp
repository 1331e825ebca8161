// Expert parallelism. Each rank has some of each mixture's experts. An all-to-all takes every row to the rank
// that has its expert, and another brings the result back.
#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// Rewrites a forward graph to what one of so many expert-parallel ranks computes. Fails if it has no
/// ExpertLinear, or one whose experts they cannot share out.
void split_experts(Graph& graph, int ranks);

}  // namespace actorflow
