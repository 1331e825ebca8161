#pragma once

#include "engine/options/plan_options.hpp"
#include "engine/options/train_options.hpp"
#include "engine/train/dataset.hpp"

namespace actorflow {

/// How a model does on some data, in inference mode.
struct Evaluation {
  /// As if all the data were one batch. Where the loss mixes the samples of a batch, the mean over the
  /// batches.
  double loss = 0;
  /// For cross-entropy: the share of the labels that count whose logit is the largest.
  std::optional<double> accuracy;
  int64_t samples = 0;
};

/// Such as `loss 0.0815, accuracy 97.2%`.
std::string format_as(const Evaluation& evaluation);

/// Runs a loaded graph on a batch, and returns its outputs.
using Scorer = std::function<std::vector<Tensor>(const Batch&)>;

/// Attaches the loss to an inference graph, has `load` load that, and runs it on each batch. The graph's
/// open sizes are planned as `shapes` has them. Unless `fixed_batch` is 0, the graph takes only so many
/// samples.
Evaluation evaluate(Graph graph, const TrainOptions& training, Precision precision,
                    const BatchStream& batches, int64_t fixed_batch,
                    const std::map<std::string, Shape>& shapes, const std::function<Scorer(Graph)>& load);

}  // namespace actorflow
