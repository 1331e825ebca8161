#pragma once

#include "engine/mesh/parallel_layout.hpp"
#include "engine/ops/call.hpp"
#include "engine/train/step.hpp"

namespace actorflow {

/// What one run of one copy of the model takes.
struct MicroBatch {
  /// In the order of the model's inputs. They share the batch's memory.
  std::vector<Tensor> inputs;
  /// With a count of 0, the inputs hold one sample that must count for nothing.
  Samples samples;
};

/// Deals a global batch out to the replicas, in even shares and in order. Each gets as many
/// micro-batches as any other. Fails unless the batch fits the graph's inputs.
std::vector<std::vector<MicroBatch>> deal(const std::vector<Batch>& parts, const Graph& graph,
                                          const ParallelLayout& layout);

}  // namespace actorflow
