// SmoothQuant. A few channels of a transformer's norms are far larger than the rest, which leaves the others
// few levels of int8. Dividing those channels, and multiplying the weights that meet them, changes no result.
#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// The magnitudes of a tensor along its last axis.
struct ChannelSizes {
  void add(const Tensor& tensor);

  Reals peaks, squares;
  int64_t rows = 0;
};

/// The tensors that come from a norm, or from a Mul by a constant, and that linear layers read.
std::set<ValueId> smoothable_tensors(const Graph& graph);

/// Smooths one of them if that is predicted to lower int8's error enough. The norm takes the divisors in
/// where only linear layers read it. Otherwise they get a Mul of their own.
void smooth(Graph& graph, ValueId id, const ChannelSizes& sizes);

}  // namespace actorflow
