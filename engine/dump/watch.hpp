#pragma once

#include <mutex>

#include "engine/dump/manifest.hpp"
#include "engine/dump/selection.hpp"
#include "engine/plan/plan.hpp"

namespace actorflow {

/// One tensor to take when a node has fired.
struct Probe {
  std::shared_ptr<const PortInfo> port;
  /// A value of the plan's graph, or of the node's body where the port is recomputed.
  ValueId value = absent;
  /// The node's position in the plan's order, and then the member's within it.
  int64_t position = 0, member = 0;
  /// A parameter as the rank holds it after the step.
  bool is_updated = false;
};

/// What a dump takes from one plan, worked out once.
struct Watch {
  struct Target {
    int64_t position = 0;
    std::vector<Probe> probes;
    /// For a fused node in an overflow dump, the probes of each member.
    std::vector<std::vector<Probe>> suspects;
  };
  struct Summary {
    std::once_flag is_made;
    Statistics statistics;
  };

  Watch(const Plan& plan, const DumpOptions& options, Selection& selection, bool is_subgraph);

  const Plan& plan;
  /// By node.
  std::vector<Target> targets;
  /// Those that the selected nodes read.
  std::vector<Probe> constants;
  /// By value, for an overflow dump: whether minus infinity is meant there.
  std::vector<bool> masks;
  /// By value: a constant's statistics, which all iterations share.
  mutable std::vector<Summary> summaries;
};

}  // namespace actorflow
