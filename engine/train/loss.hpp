#pragma once

#include "engine/graph/graph.hpp"
#include "engine/options/train_options.hpp"

namespace actorflow {

/// Replaces the outputs of an inferred graph by two float32 scalars: the loss summed over all that counts in
/// a batch, and how many those are. Adds the input `labels` where the loss needs it: int64 for cross-entropy,
/// and else of the output's dtype. A loss that the model computes as one mean counts what that mean counts.
/// Any other is multiplied by the number of labels or samples, which is then its count.
void attach_loss(Graph& graph, const TrainOptions& options);

/// Leaves a graph with no outputs.
void clear_outputs(Graph& graph);

}  // namespace actorflow
