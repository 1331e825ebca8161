// Data parallelism for a model in which the samples of a batch meet, as in a contrastive loss.
//
// Each rank computes on its own samples for as long as they stay apart. Where they meet, the ranks add up
// their sums or put their samples together, and from there on each computes the same, for the whole batch.
#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// Rewrites a graph whose outputs are a loss's sum and count, so that over `ranks` data-parallel ranks these
/// add up to the whole batch's. Each must take its share in one run. A graph whose samples cannot be followed
/// stays as it is.
void couple_ranks(Graph& graph, int ranks);

bool has_coupled_ranks(const Graph& graph);

/// Whether a node computes for the whole batch, on every rank.
bool sees_whole_batch(const Node& node);

}  // namespace actorflow
