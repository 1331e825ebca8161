#pragma once

#include "engine/train/dataset.hpp"
#include "engine/train/options.hpp"

namespace actorflow {

/// How a model does on some data, in inference mode.
struct Evaluation {
  /// The mean over all that counts, however the data is cut into batches.
  double loss = 0;
  /// For cross-entropy: the share of the labels that count whose logit is the largest.
  std::optional<double> accuracy;
  int64_t samples = 0;
};

/// Gives an inference graph the outputs that `evaluate` adds up.
Graph with_scores(Graph graph, const TrainOptions& options);

/// `score` runs that graph on a batch. It is given batches of exactly `fixed_batch`, unless that is 0.
Evaluation evaluate(const BatchStream& batches, int64_t fixed_batch,
                    const std::function<std::vector<Tensor>(const Batch&)>& score);

}  // namespace actorflow
