#include "engine/tensor/bools.hpp"

#include <algorithm>
#include <numeric>

#include "engine/tensor/gpu.hpp"

namespace actorflow {

Tensor with_canonical_bools(Tensor tensor) {
  if (tensor.dtype() != DType::boolean || is_on_gpu(tensor)) return tensor;
  const std::span bytes(tensor.bytes(), tensor.byte_size());
  if (std::reduce(bytes.begin(), bytes.end(), std::byte{0}, std::bit_or()) <= std::byte{1}) return tensor;
  Tensor canonical(tensor.form(), tensor.shape());
  std::ranges::transform(bytes, canonical.data<bool>(), [](std::byte byte) { return byte != std::byte{0}; });
  return canonical;
}

}  // namespace actorflow
