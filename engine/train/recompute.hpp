#pragma once

#include "engine/train/layers.hpp"

namespace actorflow {

/// Has the backward pass compute each layer's activations again from the layer's input, so that only those
/// inputs are held meanwhile. `layers` are of the graph before it was differentiated.
void recompute(Graph& graph, const std::vector<Layer>& layers);

}  // namespace actorflow
