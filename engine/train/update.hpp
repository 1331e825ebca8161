#pragma once

#include "engine/graph/graph.hpp"
#include "engine/options/plan_options.hpp"
#include "engine/options/train_options.hpp"

namespace actorflow {

/// The scalars that a stage's graph takes beside the model's inputs.
namespace step_inputs {
/// float32: the gradient at the loss's sum.
inline constexpr std::string_view seed = "actorflow/seed";
/// float32: 1, or 0 for a dummy sample.
inline constexpr std::string_view presence = "actorflow/presence";
/// float32: this run's part of the global batch.
inline constexpr std::string_view share = "actorflow/share";
/// float64: what undoes the seed.
inline constexpr std::string_view unseed = "actorflow/unseed";
inline constexpr std::string_view learning_rate = "actorflow/learning_rate";
inline constexpr std::string_view updates = "actorflow/updates";
}  // namespace step_inputs

/// Whether the update waits for the norm of the whole gradient.
bool needs_gradient_norm(const PlanOptions& options);

/// The names of the moments that the optimiser keeps for a parameter.
Texts moment_names(const std::string& parameter, const TrainOptions& options);

/// A parameter, and what is to move it: its gradient, or a statistic's value in this batch.
struct Move {
  ValueId parameter, by;
};

/// Adds the sums over micro-batches and ranks, and the optimiser. The graph's outputs become the global
/// batch's loss sum, count and gradient norm.
void add_update(Graph& graph, std::vector<Move> gradients, const PlanOptions& options);

}  // namespace actorflow
