#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// For a model with its subgraphs and functions written out.
inline constexpr int64_t max_nodes = 1'000'000;
inline constexpr int max_nesting = 24;

/// Fails past either limit, and takes no longer than a model at them would.
void check_limits(const Graph& graph);
void check_limits(int64_t nodes, int nesting);

}  // namespace actorflow
