#include "engine/tensor/nibbles.hpp"

#include "engine/check.hpp"

namespace actorflow {
namespace {

std::span<uint8_t> bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<uint8_t*>(tensor.bytes()), static_cast<size_t>(tensor.byte_size())};
}

bool has_sign_bit(DType dtype) { return dtype == DType::int4 || dtype == DType::int2; }

}  // namespace

Tensor as_bytes(const Tensor& tensor) {
  if (!dtypes::narrow_integers.contains(tensor.dtype())) return tensor;
  Form form = tensor.form();
  form.dtype = has_sign_bit(tensor.dtype()) ? DType::int8 : DType::uint8;
  return {form, tensor.shape(), tensor.bytes(), tensor.owner()};
}

void extend_nibbles(const Tensor& tensor) {
  if (bits_of(tensor.dtype()) >= 8) return;
  const int levels = 1 << bits_of(tensor.dtype()), sign = has_sign_bit(tensor.dtype()) ? levels / 2 : 0;
  for (uint8_t& byte : bytes_of(tensor)) byte = static_cast<uint8_t>(((byte & (levels - 1)) ^ sign) - sign);
}

Tensor pack_nibbles(const Tensor& tensor) {
  const size_t bits = bits_of(tensor.dtype());
  Tensor packed = Tensor::zeros(DType::uint8, {divide_up(tensor.count() * bits, 8)});
  const std::span<uint8_t> from = bytes_of(tensor), to = bytes_of(packed);
  for (size_t i = 0; i < from.size(); ++i)
    to[i * bits / 8] |= (from[i] & ((1 << bits) - 1)) << (i * bits % 8);
  return packed;
}

Tensor unpack_nibbles(const Tensor& packed, DType dtype, const Shape& shape) {
  const size_t bits = bits_of(dtype);
  Tensor tensor(dtype, shape);
  check(packed.byte_size() == divide_up(tensor.count() * bits, 8), "{} does not hold {}", packed, tensor);
  const std::span<uint8_t> from = bytes_of(packed), to = bytes_of(tensor);
  for (size_t i = 0; i < to.size(); ++i) to[i] = from[i * bits / 8] >> (i * bits % 8);
  extend_nibbles(tensor);
  return tensor;
}

}  // namespace actorflow
