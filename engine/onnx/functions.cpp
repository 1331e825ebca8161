#include <onnx/defs/schema.h>

#include "engine/check.hpp"
#include "engine/onnx/graph_reader.hpp"
#include "engine/onnx/graph_writer.hpp"
#include "engine/onnx/onnx.hpp"
#include "engine/onnx/type_proto.hpp"

namespace actorflow {
namespace {

// Null where there is none. Of the other domains, only the previews have functions, and they have one
// version.
const onnx::OpSchema* schema_of(const std::string& op, int opset) {
  constexpr std::string_view preview = "ai.onnx.preview::";
  if (!op.starts_with(preview)) return onnx::OpSchemaRegistry::Schema(op, opset);
  return onnx::OpSchemaRegistry::Schema(op.substr(preview.size()), 1, "ai.onnx.preview");
}

onnx::FunctionProto function_body(const onnx::NodeProto& proto, const Graph& graph, const Node& node) {
  const onnx::OpSchema& schema = *schema_of(node.op, node.opset);
  schema.Verify(proto);
  // A body may be written for a later opset than the operator's own.
  const auto versions = schema.HasFunction() ? schema.function_opset_versions()
                                             : schema.context_dependent_function_opset_versions();
  const int version = versions.front();
  if (schema.HasFunction()) return *schema.GetFunction(version);

  std::vector<onnx::TypeProto> types(proto.input_size());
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

  // For a tensor that one of the caller's subgraphs uses from outside.
  void keep(const std::string& name, const onnx::FunctionProto& body) {
    const auto produces = [&](const onnx::NodeProto& node) {
      return std::ranges::count(node.output(), name) != 0;
    };
    check<Unsupported>(
        names_.try_emplace(name, name).first->second == name && std::ranges::none_of(body.node(), produces),
        "its subgraph uses a tensor '{}', a name that ONNX's definition of it takes", name);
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
  const onnx::OpSchema* schema = schema_of(op, opset);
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
        Instantiation instantiation(proto, body, *schema_of(node.op, node.opset));
        for (ValueId captured : std::span(node.inputs).subspan(proto.input_size()))
          instantiation.keep(graph.value(captured).name, body);
        instantiation.apply(expansion);

        // The node stays as an Identity of each result, and so keeps its name and its control edges.
        GraphReader::Scope scope;
        for (ValueId input : node.inputs) {
          if (input != absent) scope[graph.value(input).name] = input;
        }
        const auto opset =
            std::ranges::find_if(body.opset_import(), is_default_domain, &onnx::OperatorSetIdProto::domain);
        GraphReader reader(
            opset == body.opset_import().end() ? node.opset : static_cast<int>(opset->version()), {});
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
