// Splits the tokens of each sample, for context and sequence parallelism.
//
// Of N ranks, rank r takes the tokens r, r + N, r + 2N and so on. Each then has early and late tokens alike,
// so a causal attention gives them equal work, and the split is the same at every length.
#pragma once

#include "engine/place/node_sharding.hpp"

namespace actorflow {

/// Splits the rows of each matmul by a weight, and follows that split through the graph as far as the
/// operators' rules allow. An attention keeps its queries split, and so needs its keys and values whole.
/// Fails, naming `flag`, if there is nothing that so many ranks can split.
NodeShardings split_tokens(const Graph& graph, int ranks, std::string_view flag);

}  // namespace actorflow
