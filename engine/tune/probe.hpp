// Measures the error that each lowering of each node would add at the model's outputs, for all in one run.
//
// A lowering changes its node's result by d, and so the outputs by J d, to first order. For a random normal
// vector r, the mean of (r . J d)^2 is |J d|^2. And r . J d is g . d, where g is the gradient of r . outputs
// at that node, which one backward pass gives for every node.
#pragma once

#include "engine/tune/estimates.hpp"

namespace actorflow {

/// The tensors whose error stands for the model's: its float outputs, and those from which no gradient leads
/// to one, such as the input of an ArgMax. Without `follows_gradients`, every node's own result.
std::set<ValueId> judged_tensors(const Graph& graph, const Tunables& tunables, bool follows_gradients);

struct ErrorProbe {
  /// The model with more outputs. The mean square of each is the squared error of one lowering of one node.
  Graph graph;
  /// By added output.
  std::vector<std::pair<Lowering, NodeId>> subjects;
};

/// `graph` is the float model with its functions expanded. `norms` has the mean squared norm, over the
/// samples, of each tensor that is judged. Fails where a gradient is refused.
ErrorProbe make_probe(Graph graph, const Tunables& tunables, const Estimates& estimates,
                      const std::map<ValueId, double>& norms, bool follows_gradients,
                      Calibration& calibration);

}  // namespace actorflow
