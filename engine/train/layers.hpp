#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// A run of a forward graph's nodes from which a single activation goes on, such as a transformer's block.
struct Layer {
  /// In order. They compute activations: what follows from the weights and the samples together. The rest,
  /// such as a mask or a transposed weight, belongs to whichever layers use it.
  std::vector<NodeId> nodes;
  /// The activation that it hands to the next layer, if there is one.
  ValueId result = absent;
  /// Arithmetic operations at nominal sizes.
  double work = 0;
};

/// A model with several residual blocks has a layer for each, an attention and the block after it
/// being one. Any other has a layer for each product or convolution.
std::vector<Layer> find_layers(const Graph& graph);
/// The same without what follows the last residual block, which the backward pass needs before anything else.
std::vector<Layer> layers_without_head(const Graph& graph);

}  // namespace actorflow
