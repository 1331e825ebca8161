#pragma once

#include "engine/graph/graph.hpp"
#include "engine/options/plan_options.hpp"

namespace actorflow {

/// Writes the operator Attention as the matmuls and the softmax that `group_attention` fuses. Its own
/// gradient keeps every score, and the fused one keeps none. A node with a cache, a window or a cap stays as
/// it is.
bool expand_attention(Graph& graph, const PlanOptions& options);

}  // namespace actorflow
