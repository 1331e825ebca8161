// The gradients of If, Scan and Loop. Each is another If or Scan, whose subgraph computes the forward one
// again and then differentiates it.
#pragma once

#include "engine/ops/backward.hpp"

namespace actorflow {

void if_gradient(Backward& b);
void scan_gradient(Backward& b);
/// Only for a loop that is sure to make as many trips as its count.
void loop_gradient(Backward& b);

/// The gradient of a node that computes what `formula` does. That has an input for each of the node's that is
/// present, and an output for each of its ports.
void formula_gradient(Backward& b, const Graph& formula);

}  // namespace actorflow
