#pragma once

#include "engine/train/layers.hpp"

#include "engine/mesh/parallel_layout.hpp"

namespace actorflow {

/// The layers of a forward graph, each with only those nodes that a layout computes twice.
std::vector<Layer> layers_to_recompute(const Graph& graph, const ParallelLayout& layout);

/// A copy of a node for the backward pass, with outputs of its own. It is not in the graph yet.
Node recomputed(Graph& graph, Node node);

/// Has the backward pass compute each layer's activations again from the layer's input, so that only those
/// inputs are held meanwhile. `layers` are of the graph before it was differentiated.
void recompute(Graph& graph, const std::vector<Layer>& layers);

}  // namespace actorflow
