#include "engine/onnx/tensor_file.hpp"

#include <onnx/onnx-data.pb.h>

#include "engine/check.hpp"
#include "engine/onnx/tensor_proto.hpp"
#include "engine/tensor/containers.hpp"

namespace actorflow {
namespace {

Tensor take_sequence(onnx::SequenceProto& proto, const std::filesystem::path& path, DType dtype) {
  std::vector<Tensor> items;
  for (onnx::TensorProto& item : *proto.mutable_tensor_values()) items.push_back(take_tensor(item, path));
  return make_sequence(item_dtype(dtype), std::move(items));
}

}  // namespace

std::pair<std::string, Tensor> read_tensor_proto(std::string_view bytes, const std::filesystem::path& path) {
  onnx::TensorProto proto;
  check(proto.ParseFromString(bytes) && proto.has_data_type(),
        "it is truncated, or not an NPY file, an npz file or an ONNX TensorProto");
  return {proto.name(), take_tensor(proto, path)};
}

std::pair<std::string, Tensor> read_value_proto(std::string_view bytes, const std::filesystem::path& path,
                                                DType dtype) {
  if (!is_container(dtype)) return read_tensor_proto(bytes, path);
  check<Unsupported>(!holds_maps(dtype), "a {} cannot be read from test data", dtype);
  if (is_sequence(dtype)) {
    onnx::SequenceProto proto;
    check(proto.ParseFromString(bytes) && proto.has_elem_type(),
          "it is truncated, or not an ONNX SequenceProto");
    return {proto.name(), take_sequence(proto, path, dtype)};
  }
  onnx::OptionalProto proto;
  check(proto.ParseFromString(bytes), "it is truncated, or not an ONNX OptionalProto");
  const DType item = item_dtype(dtype);
  Tensor value;
  if (proto.has_tensor_value()) value = take_tensor(*proto.mutable_tensor_value(), path);
  if (proto.has_sequence_value()) value = take_sequence(*proto.mutable_sequence_value(), path, item);
  return {proto.name(), make_optional(item, value)};
}

}  // namespace actorflow
