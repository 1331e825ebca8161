// What each node could do, with its time and its error.
#pragma once

#include "engine/plan/plan.hpp"
#include "engine/tune/lowerer.hpp"

namespace actorflow {

/// One node in one lowering.
struct Estimate {
  /// Its part of the estimated time of the kernel that holds it.
  Cost time = 0;
  /// The squared relative error at the model's outputs when this node alone takes the lowering.
  double squared_error = 0;
  /// Whether the kernel takes its input, and gives its result, in the lowering's narrow type.
  bool reads_rounded = false, writes_rounded = false;
  /// Whether the node brings it to the negotiation.
  bool is_offered = false;
};

/// By lowering, and then by node.
using Estimates = std::map<Lowering, std::vector<Estimate>>;

inline double squared_error_of(NodeId id, Lowering lowering, const Estimates& estimates) {
  return lowering == Lowering::float32 ? 0 : estimates.at(lowering)[id].squared_error;
}

/// Reads a lowering's times off the plan of the model in which every node that can has taken it, so that no
/// kernel's cost is stated twice. `graph` is the float model at the sizes of that plan. The errors stay 0.
std::vector<Estimate> estimates_in(const Plan& plan, Lowering lowering, const Graph& graph,
                                   const Tunables& tunables);

/// Whether some node with weights is faster in the lowering than in float32.
bool is_ever_faster(const std::vector<Estimate>& lowered, const std::vector<Estimate>& floats,
                    const Tunables& tunables);

}  // namespace actorflow
