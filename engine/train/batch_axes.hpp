#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// Gives each random node the attribute `batch_axis` (engine/ops/draws.hpp). Axis 0 of the graph's first
/// input is the batch, and the graph's facts must be inferred.
bool mark_batch_axes(Graph& graph);

}  // namespace actorflow
