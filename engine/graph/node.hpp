#pragma once

#include <string>
#include <vector>

#include "engine/graph/attributes.hpp"

namespace actorflow {

/// Positions in a graph's tables. They stay valid while the graph is edited.
using NodeId = int32_t;
using ValueId = int32_t;
/// An optional input or output that is left out, or the producer of a constant.
inline constexpr int32_t absent = -1;

/// The range of versions of ONNX's default operator set that the operators implement.
inline constexpr int oldest_opset = 7;
inline constexpr int newest_opset = 27;

struct Node {
  std::string name;
  /// The operator. One from another ONNX domain reads `domain::Name`.
  std::string op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attributes attributes;
  int opset = newest_opset;
  /// Control edges: nodes that must finish before this one starts.
  std::vector<NodeId> after;
  /// For a fused node, the nodes and tensors inside it, which define what it computes.
  Subgraph body;
  /// For a node of the backward pass, the name of the forward node that it serves or repeats.
  std::string forward;
  /// The path of the exporter's module that it came from, such as `layers.2.attn.q_proj`. Empty if not known.
  std::string module;
  /// Whether negotiation added it between two nodes that differ in form.
  bool is_conversion = false;

  bool is_backward() const { return !forward.empty(); }
};

/// Such as `node 'layer1/conv' (Conv)`.
std::string format_as(const Node& node);

}  // namespace actorflow
