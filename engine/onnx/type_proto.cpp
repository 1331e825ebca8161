#include "engine/onnx/type_proto.hpp"

#include "engine/check.hpp"
#include "engine/ops/items.hpp"

namespace actorflow {

Facts read_type(const onnx::TypeProto& type) {
  // Files declare one shape for a sequence's tensors, and then hold others.
  if (type.has_sequence_type())
    return container_facts(sequence_of(read_type(type.sequence_type().elem_type()).dtype));
  if (type.has_map_type()) {
    return container_facts(
        map_of(dtype_from_onnx(type.map_type().key_type()), read_type(type.map_type().value_type()).dtype));
  }
  if (type.has_optional_type()) {
    const Facts item = read_type(type.optional_type().elem_type());
    return container_facts(optional_of(item.dtype), is_container(item.dtype) ? std::nullopt : item.dims);
  }
  check<Unsupported>(!type.has_sparse_tensor_type(), "type sparse_tensor is not supported");
  check<Unsupported>(type.has_tensor_type(), "type opaque is not supported");
  Facts facts{.dtype = dtype_from_onnx(type.tensor_type().elem_type())};
  if (!type.tensor_type().has_shape()) return facts;
  Dims& dims = facts.dims.emplace();
  // Two axes with one name are not taken to be equal: exporters reuse names for sizes that differ.
  for (const auto& dim : type.tensor_type().shape().dim()) {
    const bool is_fixed = dim.has_dim_value() && dim.dim_value() >= 0;
    dims.push_back(is_fixed ? dim.dim_value() : open_size(dims.size()));
  }
  return facts;
}

void write_type(onnx::TypeProto& proto, const Facts& facts) {
  if (is_sequence(facts.dtype))
    return write_type(*proto.mutable_sequence_type()->mutable_elem_type(), item_facts(facts));
  if (is_optional(facts.dtype))
    return write_type(*proto.mutable_optional_type()->mutable_elem_type(), item_facts(facts));
  if (holds_maps(facts.dtype)) {
    proto.mutable_map_type()->set_key_type(onnx_code(key_dtype(facts.dtype)));
    return write_type(*proto.mutable_map_type()->mutable_value_type(), item_facts(facts));
  }
  auto& tensor = *proto.mutable_tensor_type();
  tensor.set_elem_type(onnx_code(facts.dtype));
  if (!facts.dims) return;
  auto& shape = *tensor.mutable_shape();
  for (Dim dim : *facts.dims) {
    auto& written = *shape.add_dim();
    if (dim.is_fixed()) written.set_dim_value(dim.size());
  }
}

}  // namespace actorflow
