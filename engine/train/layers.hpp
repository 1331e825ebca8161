#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// A run of a forward graph's nodes from which few activations go on, such as a transformer's block.
struct Layer {
  /// In order. They compute activations: what follows from the weights and the samples together. The rest,
  /// such as a mask or a transposed weight, belongs to whichever layers use it.
  std::vector<NodeId> nodes;
  /// The activations that later layers take.
  std::vector<ValueId> results;
  /// Arithmetic operations at nominal sizes.
  double work = 0;
};

/// The key of a graph's metadata that holds the user's pattern for the layers' modules.
inline const std::string layers_key = "actorflow.layers";

/// Makes the modules whose paths match a pattern the layers. Fails if none does.
void name_layers(Graph& graph, const std::string& pattern);

/// A model with several residual blocks has a layer for each, an attention and the block after it being one.
/// Any other has a layer for each matmul or convolution. Where the numbered modules, such as `layers.0` and
/// `layers.1`, give more layers than that, they are taken instead.
std::vector<Layer> find_layers(const Graph& graph);
/// The same without what follows the last residual block, which the backward pass needs before anything else.
std::vector<Layer> layers_without_head(const Graph& graph);

}  // namespace actorflow
