#pragma once

#include "engine/tensor/tensor.hpp"

// The dtypes of 4 and 2 bits. In memory each takes a byte, and in ONNX's files several share one, lowest bits
// first.
namespace actorflow {

/// The memory of a tensor of such integers, as int8 or uint8. Any other tensor is returned as it is.
Tensor as_bytes(const Tensor& tensor);

/// Makes each byte of such a tensor, in place, hold the value of its low bits. Any other tensor is left
/// alone.
void extend_nibbles(const Tensor& tensor);

/// A list of uint8 from a row-major tensor of such a dtype, and back.
Tensor pack_nibbles(const Tensor& tensor);
Tensor unpack_nibbles(const Tensor& packed, DType dtype, const Shape& shape);

}  // namespace actorflow
