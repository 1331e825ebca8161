#include "engine/tensor/nibbles.hpp"

#include "engine/check.hpp"

namespace actorflow {
namespace {

std::span<uint8_t> bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<uint8_t*>(tensor.bytes()), static_cast<size_t>(tensor.byte_size())};
}

}  // namespace

Tensor as_bytes(const Tensor& tensor) {
  if (!dtypes::nibbles.contains(tensor.dtype())) return tensor;
  Form form = tensor.form();
  form.dtype = tensor.dtype() == DType::int4 ? DType::int8 : DType::uint8;
  return {form, tensor.shape(), tensor.bytes(), tensor.owner()};
}

void extend_nibbles(const Tensor& tensor) {
  if (!dtypes::nibbles.contains(tensor.dtype())) return;
  const int sign = tensor.dtype() == DType::int4 ? 8 : 0;
  for (uint8_t& byte : bytes_of(tensor)) byte = static_cast<uint8_t>(((byte & 0xF) ^ sign) - sign);
}

Tensor pack_nibbles(const Tensor& tensor) {
  Tensor packed = Tensor::zeros(DType::uint8, {divide_up(tensor.count(), 2)});
  const std::span<uint8_t> from = bytes_of(tensor), to = bytes_of(packed);
  for (size_t i = 0; i < from.size(); ++i) to[i / 2] |= (from[i] & 0xF) << (i % 2 * 4);
  return packed;
}

Tensor unpack_nibbles(const Tensor& packed, DType dtype, const Shape& shape) {
  Tensor tensor(dtype, shape);
  check(packed.byte_size() == divide_up(tensor.count(), 2), "{} does not hold {}", packed, tensor);
  const std::span<uint8_t> from = bytes_of(packed), to = bytes_of(tensor);
  for (size_t i = 0; i < to.size(); ++i) to[i] = from[i / 2] >> (i % 2 * 4);
  extend_nibbles(tensor);
  return tensor;
}

}  // namespace actorflow
