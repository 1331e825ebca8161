#include "engine/mesh/parameters.hpp"

#include <utility>

namespace actorflow {
namespace {

void produce(Graph& graph, ValueId id, Role role) {
  const Value& value = graph.value(id);
  graph.add_node({value.name,
                  "Parameter",
                  {},
                  {id},
                  {{"dtype", onnx_code(value.facts.dtype)},
                   {"shape", value.facts.nominal_shape()},
                   {"role", static_cast<int64_t>(role)}}});
}

}  // namespace

ValueId add_parameter(Graph& graph, const std::string& name, DType dtype, const Shape& shape, Role role) {
  const ValueId id = graph.add_value(name, {dtype, to_dims(shape)});
  produce(graph, id, role);
  return id;
}

Tensor make_parameter(Graph& graph, ValueId constant, Role role) {
  // Nodes and tensors have separate names in a file, and the parameter's must not get a suffix.
  if (const NodeId namesake = graph.find_node(graph.value(constant).name); namesake != absent) {
    Node renamed = graph.node(namesake);
    renamed.name += "/" + renamed.op;
    graph.replace_node(namesake, std::move(renamed));
  }
  produce(graph, constant, role);
  return std::exchange(graph.value(constant).facts.value, {});
}

ParameterInfo::ParameterInfo(const Node& node)
    : role(static_cast<Role>(node.attributes.integer("role"))),
      dtype(dtype_from_onnx(node.attributes.integer("dtype"))),
      shape(node.attributes.integers("shape")),
      pieces(node.attributes.integer("pieces", 1)),
      experts(node.attributes.integer("experts", 1)) {
  if (!node.attributes.has("split_axis")) return;
  sharding = {Sharding::split, static_cast<uint8_t>(node.attributes.integer("split_axis")),
              static_cast<uint16_t>(node.attributes.integer("split_runs"))};
}

ParameterInfo ParameterInfo::moment(const ParallelLayout& layout) const {
  ParameterInfo info = *this;
  info.role = Role::moment;
  info.pieces = layout.zero_stage() > 0 ? layout.size(holders(layout)) : 1;
  return info;
}

Attributes ParameterInfo::attributes() const {
  Attributes attributes{{"dtype", onnx_code(dtype)}, {"shape", shape}, {"role", static_cast<int64_t>(role)}};
  if (pieces > 1) attributes.set("pieces", pieces);
  if (experts > 1) attributes.set("experts", experts);
  if (sharding.kind != Sharding::split) return attributes;
  attributes.set("split_axis", int64_t{sharding.axis});
  attributes.set("split_runs", int64_t{sharding.runs});
  return attributes;
}

std::vector<NodeId> parameter_nodes(const Graph& graph) {
  auto nodes = graph.order();
  std::erase_if(nodes, [&](NodeId id) { return graph.node(id).op != "Parameter"; });
  return nodes;
}

std::vector<ValueId> trained_values(const Graph& graph) {
  std::vector<ValueId> values;
  for (NodeId id : parameter_nodes(graph)) {
    if (ParameterInfo(graph.node(id)).role == Role::trained) values.push_back(graph.node(id).outputs[0]);
  }
  return values;
}

}  // namespace actorflow
