#include "engine/onnx/tensor_proto.hpp"

#include <algorithm>
#include <charconv>

#include "engine/check.hpp"
#include "engine/files/file.hpp"
#include "engine/files/mapping.hpp"
#include "engine/tensor/bools.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/tensor/nibbles.hpp"

namespace actorflow {
namespace {

namespace fs = std::filesystem;

constexpr int64_t min_mapped_bytes = 64 << 10;

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

fs::path external_path(const fs::path& model_path, const std::string& location) {
  check(!model_path.empty(), "its data is in the file '{}', so load the model from its path, not from bytes",
        location);
  const fs::path folder = fs::canonical(fs::absolute(model_path).parent_path());
  const fs::path path = (folder / location).lexically_normal();
  // A model hub's cache links both the model and its data into one other folder.
  const fs::path target = fs::weakly_canonical(path);
  check(is_within(path, folder) &&
            (is_within(target, folder) || target.parent_path() == fs::canonical(model_path).parent_path()),
        "its data file '{}' lies outside the model's folder", location);
  return path;
}

Tensor read_external(const onnx::TensorProto& proto, const Form& form, const Shape& shape,
                     const fs::path& model_path) {
  std::string location;
  int64_t offset = 0;
  for (const auto& entry : proto.external_data()) {
    const std::string& text = entry.value();
    if (entry.key() == "location") location = text;
    if (entry.key() != "offset") continue;
    check(std::from_chars(text.data(), text.data() + text.size(), offset).ec == std::errc{} && offset >= 0,
          "its offset '{}' is not a number of bytes", text);
  }
  const fs::path path = external_path(model_path, location);
  File file = File::open(path);
  check(stored_bytes(form, shape) <= file.size() - offset, "its data file '{}' is truncated", location);
  if (stored_bytes(form, shape) >= min_mapped_bytes && offset % size_of(form.dtype) == 0)
    return map_tensor(path, offset, form, shape);
  Tensor tensor(form, shape);
  file.seek(offset);
  file.read({tensor.bytes(), static_cast<size_t>(tensor.byte_size())});
  return tensor;
}

// Narrow types, and the bits of fp16 and bf16, are stored widened in the field of a larger type.
template <class Field>
Tensor from_field(const Field& field, DType dtype, const Shape& shape) {
  check(field.size() * size_of(dtype) == stored_bytes({dtype, {}}, shape), "it has {} values for shape {}",
        field.size(), shape);
  Tensor tensor(dtype, shape);
  if constexpr (std::is_floating_point_v<typename Field::value_type>) {
    std::ranges::copy(field, tensor.data<typename Field::value_type>());
  } else {
    dispatch_size(size_of(dtype),
                  [&]<class T>() { std::ranges::copy(field, reinterpret_cast<T*>(tensor.bytes())); });
  }
  return tensor;
}

Tensor take_stored(onnx::TensorProto& proto, const Form& form, const Shape& shape,
                   const fs::path& model_path) {
  if (proto.data_location() == onnx::TensorProto::EXTERNAL)
    return read_external(proto, form, shape, model_path);
  if (proto.has_raw_data()) {
    const std::shared_ptr<std::string> bytes(proto.release_raw_data());
    check(std::ssize(*bytes) == stored_bytes(form, shape), "it has {} bytes for {}{}", bytes->size(),
          form.dtype, shape);
    return {form, shape, bytes->data(), bytes};
  }
  switch (form.dtype) {
    case DType::float32:
      return from_field(proto.float_data(), form.dtype, shape);
    case DType::float64:
      return from_field(proto.double_data(), form.dtype, shape);
    case DType::int64:
      return from_field(proto.int64_data(), form.dtype, shape);
    case DType::uint32:
    case DType::uint64:
      return from_field(proto.uint64_data(), form.dtype, shape);
    case DType::boolean:
      for (int32_t& value : *proto.mutable_int32_data()) value = value != 0 ? 1 : 0;
      [[fallthrough]];
    default:
      return from_field(proto.int32_data(), form.dtype, shape);
  }
}

}  // namespace

Tensor take_tensor(onnx::TensorProto& proto, const fs::path& model_path) {
  const Form form{dtype_from_onnx(proto.data_type()), {}};
  const Shape shape(proto.dims().begin(), proto.dims().end());
  if (!dtypes::nibbles.contains(form.dtype))
    return with_canonical_bools(take_stored(proto, form, shape, model_path));
  const Tensor packed =
      take_stored(proto, {DType::uint8, {}}, {divide_up(stored_bytes(form, shape), 2)}, model_path);
  return unpack_nibbles(packed, form.dtype, shape);
}

Tensor as_stored(const Tensor& tensor) {
  const Tensor plain = convert(tensor, {tensor.dtype(), {}});
  return dtypes::nibbles.contains(plain.dtype()) ? pack_nibbles(plain) : plain;
}

void describe_tensor(onnx::TensorProto& proto, const Tensor& tensor) {
  proto.set_data_type(onnx_code(tensor.dtype()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
}

void store_tensor(onnx::TensorProto& proto, const Tensor& tensor) {
  const Tensor plain = as_stored(tensor);
  describe_tensor(proto, tensor);
  proto.set_raw_data(plain.bytes(), plain.byte_size());
}

}  // namespace actorflow
