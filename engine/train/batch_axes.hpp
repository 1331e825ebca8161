#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// The facts about every value, with the same symbols and another nominal batch. The batch must be open.
std::vector<Facts> facts_at_batch(const Graph& graph, int64_t nominal);

/// By value: the axis that holds the batch, or -1.
Integers batch_axes(const Graph& graph);

/// Gives each random node the attribute `batch_axis` (engine/ops/draws.hpp). Axis 0 of the graph's first
/// input is the batch, and the graph's facts must be inferred.
bool mark_batch_axes(Graph& graph);

}  // namespace actorflow
