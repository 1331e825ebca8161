#include "engine/onnx/description.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/graph/size_names.hpp"
#include "engine/onnx/graph_reader.hpp"
#include "engine/spelling.hpp"
#include "engine/tensor/containers.hpp"

namespace actorflow {
namespace {

// Before this, a file had to list all its initializers as inputs, so doing so meant nothing.
constexpr int64_t first_ir_version_with_defaults = 4;

std::string element_name(int32_t code) {
  return onnx::TensorProto::DataType_IsValid(code)
             ? lower_case(std::string(onnx::TensorProto::DataType_Name(code)))
             : "undefined";
}

std::string type_name(const onnx::TypeProto& type) {
  switch (type.value_case()) {
    case onnx::TypeProto::kTensorType:
      return fmt::format("tensor({})", element_name(type.tensor_type().elem_type()));
    case onnx::TypeProto::kSparseTensorType:
      return fmt::format("sparse_tensor({})", element_name(type.sparse_tensor_type().elem_type()));
    case onnx::TypeProto::kSequenceType:
      return fmt::format("seq({})", type_name(type.sequence_type().elem_type()));
    case onnx::TypeProto::kOptionalType:
      return fmt::format("optional({})", type_name(type.optional_type().elem_type()));
    case onnx::TypeProto::kMapType:
      return fmt::format("map({},{})", element_name(type.map_type().key_type()),
                         type_name(type.map_type().value_type()));
    default:
      return "";
  }
}

DeclaredPort declared_port(const onnx::ValueInfoProto& value) {
  DeclaredPort port{value.name(), type_name(value.type())};
  if (!value.type().tensor_type().has_shape()) return port;
  Shape& shape = port.shape.emplace();
  for (const auto& dim : value.type().tensor_type().shape().dim()) {
    shape.push_back(dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1);
    port.size_names.push_back(dim.dim_param());
  }
  return port;
}

// The names of the types spell their widths: `uint4`, `bfloat16`, `float8e5m2`.
int element_bits(int32_t code) {
  const std::string name = element_name(code);
  if (const size_t digit = name.find_first_of("123456789"); digit != std::string::npos)
    return std::stoi(name.substr(digit));
  return name == "float" ? 32 : name == "double" ? 64 : name == "bool" ? 8 : 0;
}

void count_weights(const onnx::TensorProto& tensor, ModelInfo& info) {
  // In reals and bounded, since the file may be damaged.
  double count = 1;
  for (int64_t size : tensor.dims()) count = std::clamp(count * static_cast<double>(size), 0.0, 0x1p40);
  info.parameters += static_cast<int64_t>(count);
  info.weight_bytes += static_cast<int64_t>(std::ceil(count * element_bits(tensor.data_type()) / 8));
  for (const std::string& text : tensor.string_data()) info.weight_bytes += std::ssize(text);
}

void count_contents(const onnx::GraphProto& graph, ModelInfo& info);

void count_node(const onnx::NodeProto& node, ModelInfo& info) {
  ++info.operators[is_default_domain(node.domain()) ? node.op_type()
                                                    : fmt::format("{}::{}", node.domain(), node.op_type())];
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) count_contents(attribute.g(), info);
    if (attribute.has_t() && node.op_type() == "Constant") count_weights(attribute.t(), info);
  }
}

void count_contents(const onnx::GraphProto& graph, ModelInfo& info) {
  for (const onnx::TensorProto& tensor : graph.initializer()) count_weights(tensor, info);
  for (const auto& sparse : graph.sparse_initializer()) count_weights(sparse.values(), info);
  for (const onnx::NodeProto& node : graph.node()) count_node(node, info);
}

std::string type_name(DType dtype) {
  if (!is_container(dtype)) return fmt::format("tensor({})", element_name(onnx_code(dtype)));
  if (is_optional(dtype)) return fmt::format("optional({})", type_name(item_dtype(dtype)));
  if (!holds_maps(dtype)) return fmt::format("seq({})", type_name(item_dtype(dtype)));
  const std::string map =
      fmt::format("map({},{})", element_name(onnx_code(key_dtype(dtype))), type_name(item_dtype(dtype)));
  return is_sequence(dtype) ? fmt::format("seq({})", map) : map;
}

void add_planned_shape(DeclaredPort& port, const Facts& facts, const std::map<uint64_t, std::string>& names) {
  if (port.type.empty()) port.type = type_name(facts.dtype);
  if (!facts.dims || !port.type.starts_with("tensor")) return;
  if (!port.shape || port.shape->size() != facts.dims->size()) {
    port.shape = Shape(facts.dims->size(), -1);
    port.size_names = Texts(facts.dims->size());
  }
  for (size_t axis = 0; Dim size : *facts.dims) {
    if (size.is_fixed()) (*port.shape)[axis] = size.size();
    if (const auto name = names.find(size.symbol()); name != names.end() && port.size_names[axis].empty())
      port.size_names[axis] = name->second;
    ++axis;
  }
}

}  // namespace

ModelInfo describe_model(const onnx::ModelProto& model) {
  const onnx::GraphProto& graph = model.graph();
  ModelInfo info{.graph_name = graph.name(),
                 .producer_name = model.producer_name(),
                 .producer_version = model.producer_version(),
                 .domain = model.domain(),
                 .description = model.doc_string(),
                 .graph_description = graph.doc_string(),
                 .ir_version = model.ir_version()};
  if (model.has_model_version()) info.model_version = model.model_version();
  for (const auto& entry : model.opset_import())
    info.opsets[is_default_domain(entry.domain()) ? "ai.onnx" : entry.domain()] = entry.version();
  for (const auto& entry : model.metadata_props()) info.metadata[entry.key()] = entry.value();

  for (const onnx::TensorProto& tensor : graph.initializer()) info.initializers.push_back(tensor.name());
  std::set<std::string> constants(info.initializers.begin(), info.initializers.end());
  for (const auto& sparse : graph.sparse_initializer()) constants.insert(sparse.values().name());
  for (const onnx::ValueInfoProto& input : graph.input()) {
    if (!constants.contains(input.name())) {
      info.inputs.push_back(declared_port(input));
    } else if (model.ir_version() >= first_ir_version_with_defaults) {
      info.overridable_initializers.push_back(declared_port(input));
    }
  }
  for (const onnx::ValueInfoProto& output : graph.output()) info.outputs.push_back(declared_port(output));

  count_contents(graph, info);
  for (const onnx::FunctionProto& function : model.functions()) {
    for (const onnx::NodeProto& node : function.node()) count_node(node, info);
  }
  return info;
}

ModelInfo describe_graph(const Graph& graph) {
  ModelInfo info{.graph_name = graph.name, .metadata = graph.metadata};
  for (ValueId id : graph.inputs()) info.inputs.push_back({graph.value(id).name});
  for (const std::string& name : graph.output_names()) info.outputs.push_back({name});
  for (NodeId id = 0; id < graph.node_limit(); ++id) {
    if (graph.contains(id) && id != graph.input_node() && id != graph.output_node())
      ++info.operators[graph.node(id).op];
  }
  for (ValueId id = 0; id < graph.value_limit(); ++id) {
    const Value& value = graph.value(id);
    if (!value.is_constant() || !value.facts.value) continue;
    info.parameters += value.facts.value.count();
    info.weight_bytes += value.facts.value.byte_size();
  }
  return info;
}

ModelInfo with_planned_shapes(ModelInfo info, const Graph& planned) {
  const auto names = size_names_by_symbol(planned);
  const auto add = [&](std::vector<DeclaredPort>& ports, const std::string& name, ValueId id) {
    for (DeclaredPort& port : ports) {
      if (port.name == name) add_planned_shape(port, planned.value(id).facts, names);
    }
  };
  for (ValueId id : planned.inputs()) add(info.inputs, planned.value(id).name, id);
  for (size_t port = 0; ValueId id : planned.outputs()) add(info.outputs, planned.output_names()[port++], id);
  return info;
}

}  // namespace actorflow
