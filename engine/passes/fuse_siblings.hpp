#pragma once

#include "engine/graph/graph.hpp"
#include "engine/options/plan_options.hpp"

namespace actorflow {

/// For a GPU, where a small matmul costs little more than its launch: groups linear layers of one size that
/// read one tensor, as attention's three do. The fused node takes that tensor, the weights, then the biases.
bool fuse_siblings(Graph& graph, const PlanOptions& options);

}  // namespace actorflow
