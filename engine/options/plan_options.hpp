#pragma once

#include "engine/options/model_options.hpp"

namespace actorflow {

struct TrainOptions;

/// What the planner is told: the user's options, and for a trainer's graphs those of the job.
struct PlanOptions : ModelOptions {
  // NOLINTNEXTLINE(google-explicit-constructor): a model's options are all that inference needs
  PlanOptions(ModelOptions model = {}, std::shared_ptr<const TrainOptions> training = nullptr)
      : ModelOptions(std::move(model)), training(std::move(training)) {}

  /// Null outside training.
  std::shared_ptr<const TrainOptions> training;
};

/// What a model's subgraphs inherit. They have no global step, and the names in the options are not theirs.
inline PlanOptions subgraph_options(ModelOptions options) {
  options.fix_precision.clear();
  options.shapes.clear();
  options.graph_options["ge.runFlag"] = "0";
  return options;
}

}  // namespace actorflow
