#include "engine/onnx/tensor_proto.hpp"

#include <algorithm>
#include <charconv>

#include "engine/check.hpp"
#include "engine/files/file.hpp"
#include "engine/files/mapping.hpp"
#include "engine/tensor/bools.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/tensor/nibbles.hpp"
#include "engine/tensor/strings.hpp"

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
  if (form.dtype == DType::string) {
    check(stored_bytes(form, shape) == proto.string_data_size() * size_of(form.dtype),
          "it has {} values for shape {}", proto.string_data_size(), shape);
    return make_strings(
        shape, std::vector<std::string_view>(proto.string_data().begin(), proto.string_data().end()));
  }
  if (bits_of(form.dtype) >= 8) return with_canonical_bools(take_stored(proto, form, shape, model_path));
  const Tensor packed = take_stored(
      proto, {DType::uint8, {}}, {divide_up(stored_bytes(form, shape) * bits_of(form.dtype), 8)}, model_path);
  return unpack_nibbles(packed, form.dtype, shape);
}

Tensor take_sparse_tensor(onnx::SparseTensorProto& proto, const fs::path& model_path) {
  const Tensor values = take_tensor(*proto.mutable_values(), model_path);
  Tensor dense = Tensor::zeros(values.dtype(), Shape(proto.dims().begin(), proto.dims().end()));
  if (values.count() == 0) return dense;
  // An index is either a place in the flattened tensor, or a row of coordinates.
  const Tensor indices = take_tensor(*proto.mutable_indices(), model_path);
  const Shape sizes = indices.rank() == 1 ? Shape{dense.count()} : dense.shape();
  check(dtypes::integers.contains(indices.dtype()) && indices.count() == values.count() * std::ssize(sizes),
        "its indices {} do not fit its values {}", indices, values);
  const std::vector<int64_t> coordinates = to_integers(indices);
  const int64_t bytes = size_of(values.dtype());
  for (int64_t index = 0, next = 0; index < values.count(); ++index) {
    int64_t place = 0;
    for (int64_t size : sizes) {
      const int64_t coordinate = coordinates[next++];
      check(coordinate >= 0 && coordinate < size, "its index {} is out of range for {}", coordinate, dense);
      place = place * size + coordinate;
    }
    std::copy_n(values.bytes() + index * bytes, bytes, dense.bytes() + place * bytes);
  }
  own_strings(dense);
  return dense;
}

Tensor as_stored(const Tensor& tensor) {
  const Tensor plain = convert(tensor, {tensor.dtype(), {}});
  return bits_of(plain.dtype()) < 8 ? pack_nibbles(plain) : plain;
}

void describe_tensor(onnx::TensorProto& proto, const Tensor& tensor) {
  proto.set_data_type(onnx_code(tensor.dtype()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
}

void store_tensor(onnx::TensorProto& proto, const Tensor& tensor) {
  describe_tensor(proto, tensor);
  if (tensor.dtype() == DType::string) {
    for (std::string_view text : to_strings(tensor)) proto.add_string_data(std::string(text));
    return;
  }
  const Tensor plain = as_stored(tensor);
  proto.set_raw_data(plain.bytes(), plain.byte_size());
}

}  // namespace actorflow
