// Quick bounds on a layout's time and memory, so that a search plans only the few that may be best.
#pragma once

#include "engine/cluster/scenario.hpp"
#include "engine/cluster/step_work.hpp"

namespace actorflow {

/// What some layers cost one rank for one micro-batch, with no pipeline and nothing sharded over the
/// replicas.
struct LayerCosts {
  /// Of both passes, with their collectives; of the sums of gradients in them; and of the optimiser.
  double passes_us = 0, accumulate_us = 0, update_us = 0;
  double parameters = 0;
  /// In bytes.
  double weights = 0, gradients = 0, optimizer = 0, activations = 0;

  /// Of the whole of a plan that has one stage.
  static LayerCosts of(const StepWork& work, const Cluster& cluster, const Scenario& scenario);
  LayerCosts plus(const LayerCosts& other, double times) const;
};

struct ModelCosts {
  /// Of one layer, and of the embedding and the head.
  LayerCosts layer, ends;

  LayerCosts whole(int64_t layers) const { return ends.plus(layer, static_cast<double>(layers)); }
};

struct StepEstimate {
  double step_us = 0, tensor_bytes = 0;
};

/// `costs` are those of the layout's micro-batch, its activation checkpointing, and its split of each layer.
/// It leaves out the pipeline's transfers and what the first gather and the last reduction expose, so it errs
/// low.
StepEstimate estimate(const ParallelLayout& layout, const ModelCosts& costs, const StepWorkload& workload,
                      const Cluster& cluster);

}  // namespace actorflow
