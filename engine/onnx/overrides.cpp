#include "engine/onnx/overrides.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/onnx/tensor_proto.hpp"
#include "engine/spelling.hpp"
#include "engine/tensor/gpu.hpp"

namespace actorflow {
namespace {

auto find_initializer(onnx::GraphProto& graph, const std::string& name) {
  const auto found = std::ranges::find(*graph.mutable_initializer(), name, &onnx::TensorProto::name);
  if (found != graph.mutable_initializer()->end()) return found;
  std::vector<std::string> names;
  for (const onnx::TensorProto& tensor : graph.initializer()) names.push_back(tensor.name());
  fail("the model has no initializer '{}'; the nearest names are {}", name, nearest_names(name, names, 3));
}

void replace_initializer(onnx::TensorProto& proto, const Tensor& value) {
  const std::string name = proto.name();
  const DType dtype = dtype_from_onnx(proto.data_type());
  const Shape shape(proto.dims().begin(), proto.dims().end());
  check(value && value.dtype() == dtype && value.shape() == shape, "initializer '{}' must be {}{}, but is {}",
        name, dtype, shape, value);
  proto.Clear();
  proto.set_name(name);
  store_tensor(proto, on_host(value));
}

// One that the file lists already keeps its declaration, which may leave sizes open.
void list_as_input(onnx::GraphProto& graph, const onnx::TensorProto& tensor) {
  if (std::ranges::count(graph.input(), tensor.name(), &onnx::ValueInfoProto::name) != 0) return;
  onnx::ValueInfoProto& input = *graph.add_input();
  input.set_name(tensor.name());
  auto& type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(tensor.data_type());
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (int64_t size : tensor.dims()) shape.add_dim()->set_dim_value(size);
}

}  // namespace

std::map<std::string, Tensor> apply_overrides(onnx::GraphProto& graph, const Overrides& overrides,
                                              const std::filesystem::path& model_path) {
  for (const auto& [name, value] : overrides.initializers)
    replace_initializer(*find_initializer(graph, name), value);
  std::map<std::string, Tensor> defaults;
  for (const std::string& name : overrides.overridable) {
    const auto initializer = find_initializer(graph, name);
    list_as_input(graph, *initializer);
    // A copy, since external data is only mapped.
    defaults[name] = take_tensor(*initializer, model_path).clone();
    graph.mutable_initializer()->erase(initializer);
  }
  return defaults;
}

}  // namespace actorflow
