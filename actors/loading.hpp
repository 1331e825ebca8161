#pragma once

#include <functional>

#include "engine/graph/graph.hpp"
#include "engine/options/plan_options.hpp"

namespace actorflow {

class Collectives;
struct Candidates;
struct LoadedGraph;
struct Placement;
class RunCounters;

/// Which stages a supervisor takes a graph through.
enum class PipelineKind : uint8_t {
  inference,
  /// A whole model, until it has its loss and its tensor-parallel shapes. It cannot be run.
  placing,
  /// One pipeline stage of that, until it can be run.
  training,
  /// The same with no kernels, for virtual time. It cannot be run.
  sketching,
  /// Until its nodes have agreed on kernels, for their costs. It cannot be run.
  costing,
  /// Only a round of negotiation, on the candidates that are given. It cannot be run.
  negotiating,
  /// None: it runs another rank's plan.
  adopting,
};

/// What a supervisor is to load.
struct Loading {
  std::function<Graph()> import;
  PlanOptions options;
  PipelineKind pipeline_kind = PipelineKind::inference;
  int rank = 0;
  std::shared_ptr<const Collectives> collectives;
  std::shared_ptr<LoadedGraph> adopted;
  /// How the model that a stage is cut from was placed.
  std::shared_ptr<const Placement> placement;
  /// The global step of its first run.
  uint64_t first_step = 0;
  /// By node, where the nodes negotiate on these and query no kernels.
  std::vector<std::shared_ptr<const Candidates>> candidates;
  /// For a subgraph: those of its model.
  std::shared_ptr<RunCounters> counters;
};

}  // namespace actorflow
