#include "engine/onnx/graph_reader.hpp"

#include <set>

#include "engine/check.hpp"
#include "engine/files/mapping.hpp"
#include "engine/onnx/modules.hpp"
#include "engine/onnx/onnx.hpp"
#include "engine/onnx/tensor_proto.hpp"
#include "engine/onnx/type_proto.hpp"
#include "engine/ops/expansion.hpp"
#include "engine/ops/operator.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/strings.hpp"

namespace actorflow {
namespace {

using onnx::AttributeProto;

// The names that a node's subgraphs use and do not define.
std::set<std::string> captured_names(const onnx::NodeProto& node) {
  std::set<std::string> captured;
  for (const AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    std::set<std::string> used;
    for (const auto& output : attribute.g().output()) used.insert(output.name());
    for (const auto& inner : attribute.g().node()) {
      used.insert(inner.input().begin(), inner.input().end());
      used.merge(captured_names(inner));
    }
    for (const auto& inner : attribute.g().node()) {
      for (const std::string& output : inner.output()) used.erase(output);
    }
    for (const auto& input : attribute.g().input()) used.erase(input.name());
    for (const auto& initializer : attribute.g().initializer()) used.erase(initializer.name());
    for (const auto& sparse : attribute.g().sparse_initializer()) used.erase(sparse.values().name());
    captured.merge(used);
  }
  captured.erase("");
  return captured;
}

std::string operator_name(const onnx::NodeProto& proto, int opset) {
  const bool is_standard = is_default_domain(proto.domain()), is_own = proto.domain() == own_domain;
  const std::string name =
      is_standard || is_own ? proto.op_type() : fmt::format("{}::{}", proto.domain(), proto.op_type());
  const Operator* op = find_operator(name);
  const bool is_known = op != nullptr ? op->in_onnx != is_own && name != "Input" && name != "Output"
                                      : !is_own && (has_expansion(name) || is_onnx_function(name, opset));
  check<Unsupported>(is_known, "no provider knows the operator {}", name);
  return name;
}

// Planning copies the constants that it keeps, and leaves attributes as they are.
Tensor owned(const Tensor& tensor) { return is_mapped(tensor) ? tensor.clone() : tensor; }

ValueId look_up(const GraphReader::Scope& scope, const std::string& name) {
  if (name.empty()) return absent;
  const auto entry = scope.find(name);
  check(entry != scope.end(), "nothing produces the tensor '{}'", name);
  return entry->second;
}

bool is_constant_node(const onnx::NodeProto& proto) {
  return proto.op_type() == "Constant" && is_default_domain(proto.domain());
}

// An unnamed node goes by its first output, which is the name that the model's author knows it by.
const std::string& name_of(const onnx::NodeProto& proto) {
  return proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name();
}

}  // namespace

template <class Action>
void GraphReader::attempt(std::string_view kind, const std::string& name, Action&& action) {
  try {
    action();
  } catch (const Unsupported& error) {
    unsupported_[error.what()].push_back(fmt::format("{} '{}'", kind, name));
  } catch (const std::exception& error) {
    fail("{} '{}': {}", kind, name, error.what());
  }
}

Graph GraphReader::read(onnx::GraphProto& proto, const Texts& captures) {
  Graph graph;
  graph.name = proto.name();
  Scope scope;
  const auto add_initializer = [&](const std::string& name, const auto& take) {
    const ValueId id = scope[name] = graph.add_value(name);
    graph.value(id).is_initializer = true;
    attempt("initializer", name, [&] {
      graph.value(id).facts = Facts::of(take());
      graph.value(id).form = graph.value(id).facts.value.form();
    });
  };
  for (auto& dense : *proto.mutable_initializer())
    add_initializer(dense.name(), [&] { return take_tensor(dense, model_path_); });
  for (auto& sparse : *proto.mutable_sparse_initializer())
    add_initializer(sparse.values().name(), [&] { return take_sparse_tensor(sparse, model_path_); });
  for (const auto& input : proto.input()) {
    if (scope.contains(input.name())) continue;  // Old files list their weights as inputs too.
    Facts facts;
    // A subgraph's inputs may go without a type, since its node supplies one.
    if (input.type().value_case() != onnx::TypeProto::VALUE_NOT_SET &&
        (!input.type().has_tensor_type() || input.type().tensor_type().elem_type() != 0)) {
      attempt("input", input.name(), [&] { facts = read_type(input.type()); });
    }
    scope[input.name()] = graph.add_input(input.name(), std::move(facts));
  }
  for (const std::string& name : captures) scope.try_emplace(name, graph.add_input(name, {}));
  read_nodes(proto, graph, scope);
  for (const auto& output : proto.output()) {
    check(!output.name().empty(), "an output of graph '{}' has no name", graph.name);
    graph.add_output(output.name(), look_up(scope, output.name()));
  }
  return graph;
}

std::vector<NodeId> GraphReader::read_nodes(onnx::GraphProto& proto, Graph& graph, Scope& scope) {
  // Outputs first, since files in the wild do not always list their nodes in order.
  std::set<std::string_view> produced;
  for (const auto& node : proto.node()) {
    for (const std::string& name : node.output()) {
      if (name.empty()) continue;
      check(produced.insert(name).second, "two nodes produce the tensor '{}'", name);
      scope[name] = graph.add_value(name);
    }
  }
  std::vector<NodeId> added, undeclared;
  std::vector<std::pair<std::string, NodeId>> control_edges;
  for (auto& node : *proto.mutable_node()) {
    attempt("node", name_of(node), [&] {
      if (is_constant_node(node)) {
        const Tensor tensor = read_constant(node);
        Value& value = graph.value(scope.at(node.output(0)));
        value.facts = Facts::of(tensor);
        value.form = tensor.form();
        return;
      }
      Node read = read_node(node, scope);
      const auto module = declared_module(node);
      read.module = module.value_or("");
      added.push_back(graph.add_node(std::move(read)));
      if (!module) undeclared.push_back(added.back());
      for (const auto& entry : node.metadata_props()) {
        if (entry.key().starts_with(control_edge_key))
          control_edges.emplace_back(entry.value(), added.back());
      }
    });
  }
  for (const auto& [from, to] : control_edges) {
    check(graph.find_node(from) != absent, "{} must follow node '{}', which does not exist", graph.node(to),
          from);
    graph.add_control_edge(graph.find_node(from), to);
  }
  infer_modules(graph, undeclared);
  return added;
}

Node GraphReader::read_node(onnx::NodeProto& proto, const Scope& scope) {
  Node node{.name = name_of(proto), .op = operator_name(proto, opset_), .opset = opset_};
  const auto captured = captured_names(proto);
  const Texts captures(captured.begin(), captured.end());
  for (const std::string& name : proto.input()) node.inputs.push_back(look_up(scope, name));
  for (const std::string& name : captures) node.inputs.push_back(look_up(scope, name));
  for (const std::string& name : proto.output()) node.outputs.push_back(look_up(scope, name));
  for (AttributeProto& attribute : *proto.mutable_attribute()) {
    // What is left of a function's reference to an attribute that its caller did not set.
    if (attribute.type() == AttributeProto::UNDEFINED && !attribute.ref_attr_name().empty()) continue;
    Attribute value = read_attribute(attribute, captures);
    if (node.op == "GraphKernel" && std::holds_alternative<Subgraph>(value)) {
      node.body = std::get<Subgraph>(value);
    } else {
      node.attributes.set(attribute.name(), std::move(value));
    }
  }
  if (!captures.empty()) node.attributes.set("captures", std::ssize(captures));
  // Said here, and not only by inference, so that the list of unsupported things is complete.
  if (node.op == "Cast") dtype_from_onnx(node.attributes.integer("to"));
  return node;
}

Attribute GraphReader::read_attribute(AttributeProto& proto, const Texts& captures) {
  switch (proto.type()) {
    case AttributeProto::INT:
      return proto.i();
    case AttributeProto::FLOAT:
      return proto.f();
    case AttributeProto::STRING:
      return proto.s();
    case AttributeProto::INTS:
      return Integers(proto.ints().begin(), proto.ints().end());
    case AttributeProto::FLOATS:
      return Reals(proto.floats().begin(), proto.floats().end());
    case AttributeProto::STRINGS:
      return Texts(proto.strings().begin(), proto.strings().end());
    case AttributeProto::TENSOR:
      return owned(take_tensor(*proto.mutable_t(), model_path_));
    case AttributeProto::SPARSE_TENSOR:
      return take_sparse_tensor(*proto.mutable_sparse_tensor(), model_path_);
    case AttributeProto::TYPE_PROTO:
      return std::string(format_as(read_type(proto.tp()).dtype));
    case AttributeProto::GRAPH:
      return std::make_shared<const Graph>(read(*proto.mutable_g(), captures));
    default:
      fail<Unsupported>("attributes of type {} are not supported",
                        AttributeProto::AttributeType_Name(proto.type()));
  }
}

Tensor GraphReader::read_constant(onnx::NodeProto& proto) {
  check(proto.attribute_size() == 1 && proto.output_size() == 1,
        "a Constant has one attribute and one output");
  const Attribute value = read_attribute(*proto.mutable_attribute(0), {});
  if (const auto* tensor = std::get_if<Tensor>(&value)) return *tensor;
  if (const auto* integer = std::get_if<int64_t>(&value)) return Tensor::scalar(*integer);
  if (const auto* integers = std::get_if<Integers>(&value)) return Tensor::list(*integers);
  if (const auto* real = std::get_if<double>(&value)) return Tensor::scalar(static_cast<float>(*real));
  if (const auto* reals = std::get_if<Reals>(&value)) return cast(Tensor::list(*reals), DType::float32);
  if (const auto* text = std::get_if<std::string>(&value)) return make_strings({}, Texts{*text});
  if (const auto* texts = std::get_if<Texts>(&value)) return make_strings({std::ssize(*texts)}, *texts);
  fail("a Constant cannot hold a graph");
}

void GraphReader::finish() const {
  Texts lines;
  for (const auto& [cause, places] : unsupported_) {
    lines.push_back(places.size() == 1
                        ? fmt::format("{} ({})", cause, places[0])
                        : fmt::format("{} ({} and {} more)", cause, places[0], places.size() - 1));
  }
  check<Unsupported>(lines.size() != 1, "{}", fmt::join(lines, ""));
  check<Unsupported>(lines.empty(), "the model needs {} things that are unsupported:\n  {}", lines.size(),
                     fmt::join(lines, "\n  "));
}

}  // namespace actorflow
