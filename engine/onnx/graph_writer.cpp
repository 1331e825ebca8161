#include "engine/onnx/graph_writer.hpp"

#include <onnx/defs/attr_proto_util.h>

#include <algorithm>
#include <set>

#include "engine/check.hpp"
#include "engine/graph/module_path.hpp"
#include "engine/onnx/graph_reader.hpp"
#include "engine/onnx/modules.hpp"
#include "engine/onnx/type_proto.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

// The first IR version with node metadata, which holds control edges.
constexpr int64_t ir_version = 10;

void write_identity(onnx::GraphProto& proto, const std::string& from, const std::string& to) {
  if (from == to) return;
  onnx::NodeProto& rename = *proto.add_node();
  rename.set_op_type("Identity");
  rename.add_input(from);
  rename.add_output(to);
}

// The last inputs of a subgraph may be tensors from outside, which ONNX has it use by their names there.
void write_graph(onnx::GraphProto& proto, const Graph& graph, const StoreTensor& store,
                 std::span<const std::string> captures = {}) {
  proto.set_name(graph.name.empty() ? "graph" : graph.name);
  const auto describe = [&](onnx::ValueInfoProto& info, const std::string& name, ValueId id) {
    info.set_name(name);
    write_type(*info.mutable_type(), graph.value(id).facts);
  };
  const auto inputs = graph.inputs();
  for (ValueId id : inputs.first(inputs.size() - captures.size()))
    describe(*proto.add_input(), graph.value(id).name, id);
  for (size_t index = 0; ValueId id : inputs.last(captures.size()))
    write_identity(proto, captures[index++], graph.value(id).name);
  for (ValueId id = 0; id < graph.value_limit(); ++id) {
    if (const Value& value = graph.value(id);
        value.is_constant() && (value.is_initializer || !value.uses.empty())) {
      onnx::TensorProto& initializer = *proto.add_initializer();
      initializer.set_name(value.name);
      store(initializer, value.facts.value);
    }
  }
  for (NodeId id : graph.order()) {
    if (id != graph.input_node() && id != graph.output_node())
      write_node(*proto.add_node(), graph, graph.node(id), store);
  }
  for (size_t port = 0; port < graph.outputs().size(); ++port) {
    const ValueId id = graph.outputs()[port];
    const std::string& name = graph.output_names()[port];
    describe(*proto.add_output(), name, id);
    write_identity(proto, graph.value(id).name, name);
  }
}

template <class T>
onnx::AttributeProto to_attribute(const std::string& name, const T& value, const StoreTensor& store,
                                  std::span<const std::string> captures = {}) {
  if constexpr (std::is_same_v<T, Tensor>) {
    onnx::TensorProto tensor;
    store(tensor, value);
    return onnx::MakeAttribute(name, std::move(tensor));
  } else if constexpr (std::is_same_v<T, Subgraph>) {
    onnx::GraphProto graph;
    write_graph(graph, *value, store, captures);
    return onnx::MakeAttribute(name, std::move(graph));
  } else if constexpr (std::is_same_v<T, double>) {
    return onnx::MakeAttribute(name, static_cast<float>(value));
  } else if constexpr (std::is_same_v<T, Reals>) {
    return onnx::MakeAttribute(name, std::vector<float>(value.begin(), value.end()));
  } else {
    return onnx::MakeAttribute(name, value);
  }
}

void collect_domains(const onnx::GraphProto& graph, std::set<std::string>& domains) {
  for (const auto& node : graph.node()) {
    domains.insert(node.domain());
    for (const auto& attribute : node.attribute()) collect_domains(attribute.g(), domains);
  }
}

void restore_header(onnx::ModelProto& model, const std::string& bytes) {
  onnx::ModelProto header;
  check(header.ParseFromString(bytes), "the model's header is damaged");
  onnx::GraphProto &written = *model.mutable_graph(), &declared = *header.mutable_graph();
  for (const auto& [ports, originals] : {std::pair(written.mutable_input(), declared.mutable_input()),
                                         std::pair(written.mutable_output(), declared.mutable_output())}) {
    for (onnx::ValueInfoProto& port : *ports) {
      const auto original = std::ranges::find(*originals, port.name(), &onnx::ValueInfoProto::name);
      if (original != originals->end() && original->type().tensor_type().has_shape()) port = *original;
    }
    originals->Clear();
  }
  model.MergeFrom(header);
}

}  // namespace

void write_node(onnx::NodeProto& proto, const Graph& graph, const Node& node, const StoreTensor& store) {
  proto.set_name(node.name);
  proto.set_op_type(node.op);
  if (const size_t separator = node.op.find("::"); separator != std::string::npos) {
    proto.set_domain(node.op.substr(0, separator));
    proto.set_op_type(node.op.substr(separator + 2));
  } else if (const Operator* op = find_operator(node.op); op != nullptr && !op->in_onnx) {
    proto.set_domain(own_domain);
  }
  Texts inputs;
  for (ValueId id : node.inputs) inputs.push_back(id == absent ? "" : graph.value(id).name);
  const auto captured = std::min<size_t>(node.attributes.integer("captures", 0), inputs.size());
  const auto captures = std::span(inputs).last(captured);
  proto.mutable_input()->Add(inputs.begin(), inputs.end() - std::ssize(captures));
  for (ValueId id : node.outputs) proto.add_output(id == absent ? "" : graph.value(id).name);
  for (const auto& entry : node.attributes) {
    if (entry.first == "captures") continue;
    if (node.op == "Optional" && entry.first == "type") {
      onnx::TypeProto type;
      write_type(type, {dtype_named(node.attributes.text("type")).value()});
      *proto.add_attribute() = onnx::MakeAttribute("type", type);
      continue;
    }
    *proto.add_attribute() = std::visit(
        [&](const auto& value) { return to_attribute(entry.first, value, store, captures); }, entry.second);
  }
  if (node.body) *proto.add_attribute() = to_attribute("body", node.body, store);
  for (NodeId earlier : node.after) {
    if (earlier == graph.input_node()) continue;
    auto& entry = *proto.add_metadata_props();
    entry.set_key(fmt::format("{}.{}", control_edge_key, proto.metadata_props_size()));
    entry.set_value(graph.node(earlier).name);
  }
  if (node.module != module_in_name(node.name)) {
    auto& entry = *proto.add_metadata_props();
    entry.set_key(std::string(module_key));
    entry.set_value(node.module);
  }
}

onnx::ModelProto write_model(const OnnxModel& source, const StoreTensor& store) {
  const auto& [graph, opset, header] = source;
  onnx::ModelProto model;
  model.set_ir_version(ir_version);
  model.set_producer_name("actorflow");
  write_graph(*model.mutable_graph(), graph, store);
  restore_header(model, header);
  for (const auto& [key, value] : graph.metadata) {
    auto& entry = *model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }

  std::set<std::string> domains{""};
  collect_domains(model.graph(), domains);
  for (const auto& kept : model.opset_import()) domains.erase(kept.domain());
  for (const std::string& domain : domains) {
    auto& entry = *model.add_opset_import();
    entry.set_domain(domain);
    entry.set_version(domain.empty() ? opset : 1);
  }
  return model;
}

}  // namespace actorflow
