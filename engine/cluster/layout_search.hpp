#pragma once

#include <functional>

#include "engine/cluster/prediction.hpp"
#include "engine/cluster/step_workload.hpp"

namespace actorflow {

/// Is told how many plans have been made, how many layouts are left to rule out, and the best so far, which
/// may be null.
using SearchProgress = std::function<void(size_t plans, size_t left, const Prediction* best)>;

class Graph;

struct LayoutSearch {
  /// Its ranks are those of every layout. Whatever else it changes from the default stays as it says.
  ParallelLayout given;
  StepWorkload workload;
  /// Plans the stages of one layout, for a workload with any batch. One for which it throws is passed over.
  std::function<std::vector<Graph>(const ParallelLayout&, const StepWorkload&)> sketch;
  /// Whether `sketch` also builds the model with fewer layers, which then tell what all of them cost.
  bool can_drop_layers = false;
  Scenario scenario;
  SearchProgress progress;
};

/// The fastest device meshes that fit the devices' memory, best first. Each has its best ZeRO stage,
/// activation checkpointing, interleaving and micro-batch, among the powers of two and a rank's whole share.
/// Tensor parts stay inside a host. Fails if none fits.
std::vector<Prediction> search_layouts(const LayoutSearch& search, const Cluster& cluster, size_t count);

}  // namespace actorflow
