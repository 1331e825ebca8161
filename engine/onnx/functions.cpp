#include <onnx/defs/schema.h>

#include "engine/check.hpp"
#include "engine/onnx/graph_reader.hpp"
#include "engine/onnx/graph_writer.hpp"
#include "engine/onnx/onnx.hpp"

namespace actorflow {
namespace {

onnx::FunctionProto function_body(const onnx::NodeProto& proto, const Graph& graph, const Node& node) {
  const onnx::OpSchema& schema = *onnx::OpSchemaRegistry::Schema(node.op, node.opset);
  schema.Verify(proto);
  // A body may be written for a later opset than the operator's own.
  const auto versions = schema.HasFunction() ? schema.function_opset_versions()
                                             : schema.context_dependent_function_opset_versions();
  const int version = versions.front();
  if (schema.HasFunction()) return *schema.GetFunction(version);

  std::vector<onnx::TypeProto> types(node.inputs.size());
  for (size_t port = 0; port < types.size(); ++port) {
    if (node.inputs[port] != absent) write_type(types[port], graph.value(node.inputs[port]).facts);
  }
  onnx::FunctionProto body;
  check<Unsupported>(
      schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(proto, types), body, version),
      "ONNX has no definition of it for these inputs");
  return body;
}

// Puts a caller's tensors and attributes into a function's body. ONNX's own expansion leaves subgraphs as
// they are, and gives names to inputs that the body omits.
class Instantiation {
 public:
  Instantiation(const onnx::NodeProto& caller, const onnx::FunctionProto& body, const onnx::OpSchema& schema)
      : prefix_(caller.name() + "~") {
    for (int port = 0; port < body.input_size(); ++port)
      names_[body.input(port)] = port < caller.input_size() ? caller.input(port) : "";
    for (int port = 0; port < std::min(body.output_size(), caller.output_size()); ++port) {
      if (!caller.output(port).empty()) names_[body.output(port)] = caller.output(port);
    }
    for (const auto& [name, attribute] : schema.attributes()) attributes_[name] = attribute.default_value;
    for (const onnx::AttributeProto& attribute : caller.attribute())
      attributes_[attribute.name()] = attribute;
  }

  void apply(onnx::GraphProto& graph) {
    for (auto& input : *graph.mutable_input()) rename(*input.mutable_name());
    for (auto& output : *graph.mutable_output()) rename(*output.mutable_name());
    for (auto& initializer : *graph.mutable_initializer()) rename(*initializer.mutable_name());
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      for (std::string& name : *node.mutable_input()) rename(name);
      for (std::string& name : *node.mutable_output()) rename(name);
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) apply(attribute);
      // These refer to attributes that the caller did not set.
      google::protobuf::erase_if(*node.mutable_attribute(), [](const auto& entry) {
        return entry.type() == onnx::AttributeProto::UNDEFINED;
      });
    }
  }

 private:
  void rename(std::string& name) { name = names_.try_emplace(name, prefix_ + name).first->second; }

  void apply(onnx::AttributeProto& attribute) {
    if (attribute.has_g()) return apply(*attribute.mutable_g());
    if (attribute.ref_attr_name().empty()) return;
    onnx::AttributeProto given = attributes_[attribute.ref_attr_name()];
    given.set_name(attribute.name());
    attribute = std::move(given);
  }

  std::string prefix_;
  std::map<std::string, std::string> names_{{"", ""}};
  std::map<std::string, onnx::AttributeProto> attributes_;
};

}  // namespace

Texts onnx_operator_names() {
  Texts names;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas()) {
    if (is_default_domain(schema.domain())) names.push_back(schema.Name());
  }
  std::ranges::sort(names);
  return names;
}

bool is_onnx_function(const std::string& op, int opset) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(op, opset);
  return schema != nullptr && (schema->HasFunction() || schema->HasContextDependentFunction());
}

std::vector<NodeId> expand_onnx_function(Graph& graph, NodeId id) {
  const Node node = graph.node(id);
  return in_context(
      [&] { return format_as(node); },
      [&] {
        onnx::NodeProto proto;
        write_node(proto, graph, node);
        google::protobuf::erase_if(*proto.mutable_attribute(),
                                   [](const auto& entry) { return entry.name() == "fix_precision"; });
        const onnx::FunctionProto body = function_body(proto, graph, node);
        onnx::GraphProto expansion;
        *expansion.mutable_node() = body.node();
        Instantiation(proto, body, *onnx::OpSchemaRegistry::Schema(node.op, node.opset)).apply(expansion);

        // The node stays as an Identity of each result, and so keeps its name and its control edges.
        GraphReader::Scope scope;
        for (ValueId input : node.inputs) {
          if (input != absent) scope[graph.value(input).name] = input;
        }
        GraphReader reader(
            body.opset_import().empty() ? node.opset : static_cast<int>(body.opset_import(0).version()), {});
        std::vector<NodeId> added = reader.read_nodes(expansion, graph, scope);
        reader.finish();
        for (NodeId member : added) {
          graph.module(member) = node.module;
          for (NodeId earlier : node.after) graph.add_control_edge(earlier, member);
          if (const Attribute* precision = node.attributes.find("fix_precision"))
            graph.attributes(member).set("fix_precision", *precision);
        }
        bool is_first = true;
        for (ValueId output : node.outputs) {
          if (output == absent) continue;
          Node identity{node.name, "Identity", {scope.at(graph.value(output).name)}, {output}};
          if (std::exchange(is_first, false)) {
            graph.replace_node(id, std::move(identity));
            added.push_back(id);
          } else {
            added.push_back(graph.add_node(std::move(identity)));
          }
        }
        return added;
      });
}

}  // namespace actorflow
