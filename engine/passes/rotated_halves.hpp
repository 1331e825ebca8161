#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// A rotary embedding as PyTorch's exporters write it: x * cosines + Concat(-second half, first half) *
/// sines.
struct RotatedHalves {
  ValueId x, cosines, sines;
  /// From the last to the first. Nothing else reads what is between them.
  std::vector<NodeId> members;
};

/// The one that gives a tensor of four axes with one use, if there is one.
std::optional<RotatedHalves> rotated_halves(const Graph& graph, ValueId result);

}  // namespace actorflow
