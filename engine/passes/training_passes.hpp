#pragma once

#include "engine/passes/passes.hpp"

// Passes that only make a training job faster. They leave any other graph alone.
namespace actorflow {

/// Groups each attention before it is differentiated, so that its backward pass is one node too, and no
/// scores are kept for that.
bool group_attention(Graph& graph, const ModelOptions& options);
/// Makes a product for each part of a linear layer whose result is split, as queries, keys and values are.
bool split_products(Graph& graph, const ModelOptions& options);
/// Has matrix products read their factors, and write their results, transposed.
bool fold_transposes(Graph& graph, const ModelOptions& options);

}  // namespace actorflow
