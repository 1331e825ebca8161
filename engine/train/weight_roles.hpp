// A bare ONNX file stores weights and plain constants alike, so what they are used for must tell them apart.
#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

/// What a tensor is to a node. A later one is a surer sign of a parameter.
enum class WeightRole : uint8_t {
  none,
  /// Added to or multiplied with another, as a bias is, but also a mask or an epsilon.
  elementwise,
  /// A matrix in a product, or a table that is looked up.
  matmul,
  /// At a port that the operator keeps for a weight or a bias.
  layer,
};

/// Where a tensor, or a rearrangement of it, has a role.
std::vector<Use> weight_uses(const Graph& graph, ValueId id);
WeightRole weight_role(const Graph& graph, ValueId id);
/// The constant of the product whose result a bias is added to, or `absent`.
ValueId weight_beside(const Graph& graph, Use bias);

bool is_float_initializer(const Graph& graph, ValueId id);
ValueId behind_identities(const Graph& graph, ValueId id);
/// Whether all elements are equal, as those of a fresh scale or bias are.
bool is_uniform(const Tensor& tensor);

/// The initializers that are weights, biases, scales and embeddings, in the file's order.
std::vector<ValueId> weights_by_role(const Graph& graph);

}  // namespace actorflow
