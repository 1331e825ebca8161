#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// Writes each GatherShards and ScatterShards as a plain collective, and a copy that puts its axis in order.
void lower_shard_exchanges(Graph& graph);

}  // namespace actorflow
