#pragma once

#include "engine/graph/graph.hpp"
#include "engine/options/train_options.hpp"

namespace actorflow {

/// Turns each BatchNormalization in training mode into the steps of engine/ops/batch_sums.hpp, and adds a
/// MovingAverage for each statistic that is a parameter. A residual sum and a clamp that follow it become a
/// part of it, so the backward pass keeps one tensor for all three.
void lower_batch_norms(Graph& graph, const TrainOptions& options);

}  // namespace actorflow
