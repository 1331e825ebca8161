#pragma once

#include "engine/train/update.hpp"

namespace actorflow {

/// Adds the backward pass to a stage's forward graph. It starts from the loss or from the next stage, and
/// ends at the parameters and at the stage before. Returns the gradients in the order in which they become
/// ready.
std::vector<Move> add_backward_pass(Graph& graph, const TrainOptions& options);

}  // namespace actorflow
