#include "api/graph_builder.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/graph/module_path.hpp"
#include "engine/kernels/precision.hpp"
#include "engine/onnx/onnx.hpp"
#include "engine/passes/passes.hpp"
#include "engine/tensor/bools.hpp"
#include "engine/tensor/convert.hpp"

namespace actorflow {
namespace {

Tensor plain_copy(const Tensor& tensor) {
  check(static_cast<bool>(tensor), "a constant or a variable needs a tensor");
  return with_canonical_bools(convert(tensor, {tensor.dtype(), {}}).clone());
}

Graph with_facts(Graph graph) {
  infer_shapes(graph);
  return graph;
}

}  // namespace

GraphBuilder::GraphBuilder(std::string name, int opset) : graph_(std::make_unique<Graph>()), opset_(opset) {
  check<Unsupported>(opset >= oldest_opset && opset <= newest_opset, "opset {} is not from {} to {}", opset,
                     oldest_opset, newest_opset);
  graph_->name = std::move(name);
}

Wire GraphBuilder::input(const std::string& name, DType dtype, const Shape& shape) {
  check(!name.empty() && graph_->find_value(name) == absent, "an input needs a name of its own, not '{}'",
        name);
  Dims dims;
  for (int64_t size : shape) dims.push_back(size < 0 ? open_size(dims.size()) : size);
  return {graph_->add_input(name, {dtype, dims}), graph_.get()};
}

Wire GraphBuilder::constant(const Tensor& tensor, const std::string& name) {
  return {graph_->add_constant(name, plain_copy(tensor)), graph_.get()};
}

void GraphBuilder::output(const std::string& name, Wire wire) {
  check(own(wire) != absent, "output '{}' needs a tensor", name);
  const ValueId namesake = graph_->find_value(name);
  check(!name.empty() && (namesake == absent || namesake == wire.id) &&
            std::ranges::count(graph_->output_names(), name) == 0,
        "an output needs a name of its own, not '{}'", name);
  graph_->add_output(name, wire.id);
}

Wire GraphBuilder::variable(const std::string& name, const Tensor& initial) {
  check(!name.empty() && graph_->find_node(name) == absent, "a variable needs a name of its own, not '{}'",
        name);
  return op("Variable", {}, {{"value", plain_copy(initial)}}, name);
}

Wire GraphBuilder::assign(Wire variable, Wire value) {
  const Node& target = graph_->node(producer(variable));
  check(target.op == "Variable", "{} is not a variable, so it cannot be assigned", target);
  const std::string name = target.name + "/assign";
  check(graph_->find_node(name) == absent, "variable '{}' is already assigned", target.name);
  return op("Assign", {variable, value}, {{"variable", target.name}}, name);
}

Wire GraphBuilder::op(const std::string& op, const std::vector<Wire>& inputs, Attributes attributes,
                      const std::string& name) {
  return op_with_outputs(1, op, inputs, std::move(attributes), name)[0];
}

std::vector<Wire> GraphBuilder::op_with_outputs(size_t count, const std::string& op,
                                                const std::vector<Wire>& inputs, Attributes attributes,
                                                const std::string& name) {
  check(!op.empty() && op != "Input" && op != "Output", "'{}' is not an operator", op);
  // ConstantOfShape's element.
  if (const Attribute* value = attributes.find("value");
      value != nullptr && std::holds_alternative<Tensor>(*value))
    attributes.set("value", plain_copy(std::get<Tensor>(*value)));
  return add({.name = name, .op = op, .attributes = std::move(attributes)}, inputs, count);
}

std::vector<Wire> GraphBuilder::graph_kernel(const GraphBuilder& body, const std::vector<Wire>& inputs,
                                             const std::string& name) {
  const Graph& inner = body.graph();
  check(inner.inputs().size() == inputs.size(),
        "graph kernel '{}' is given {} inputs, but its subgraph has {}", inner.name, inputs.size(),
        inner.inputs().size());
  check(!inner.outputs().empty(), "graph kernel '{}' has no outputs", inner.name);
  return add({.name = name.empty() ? inner.name : name, .op = "GraphKernel", .body = body.subgraph()}, inputs,
             inner.outputs().size());
}

std::vector<Wire> GraphBuilder::add(Node node, const std::vector<Wire>& inputs, size_t outputs) {
  node.opset = opset_;
  if (node.module.empty()) node.module = module_in_name(node.name);
  for (Wire input : inputs) node.inputs.push_back(own(input));
  std::vector<Wire> wires;
  for (size_t port = 0; port < outputs; ++port) {
    // As in TensorFlow, so that a node and an output of the graph can share a name.
    node.outputs.push_back(
        graph_->add_value(fmt::format("{}:{}", node.name.empty() ? node.op : node.name, port)));
    wires.push_back({node.outputs.back(), graph_.get()});
  }
  graph_->add_node(std::move(node));
  return wires;
}

void GraphBuilder::control_edge(Wire earlier, Wire later) {
  check(producer(later) != graph_->input_node(), "an input cannot wait for a node");
  graph_->add_control_edge(producer(earlier), producer(later));
}

void GraphBuilder::fix_precision(Wire wire, const std::string& dtype) {
  Node pinned = graph_->node(producer(wire));
  pinned.attributes.set("fix_precision", dtype);
  pinned_dtype(pinned);
  graph_->attributes(producer(wire)) = pinned.attributes;
}

ValueId GraphBuilder::own(Wire wire) const {
  check(wire.id == absent || wire.builder == graph_.get(),
        "a tensor of another builder cannot be used in graph '{}'", graph_->name);
  return wire.id;
}

NodeId GraphBuilder::producer(Wire wire) const {
  check(graph_->producer(own(wire)) != nullptr, "this needs the output of a node, not a constant");
  return graph_->value(wire.id).producer;
}

std::string GraphBuilder::to_onnx() const { return export_onnx({with_facts(*graph_), opset_}); }

void GraphBuilder::save(const std::filesystem::path& path) const {
  save_onnx({with_facts(*graph_), opset_}, path, OutputKind::model);
}

}  // namespace actorflow
