#pragma once

#include "engine/tensor/tensor.hpp"

// int4 and uint4. In memory each takes a byte, and in ONNX's files two share one, low nibble first.
namespace actorflow {

/// The memory of a 4-bit tensor, as int8 or uint8. Any other tensor is returned as it is.
Tensor as_bytes(const Tensor& tensor);

/// Makes each byte of a 4-bit tensor, in place, hold the value of its low four bits. Any other tensor is left
/// alone.
void extend_nibbles(const Tensor& tensor);

/// A list of uint8 from a row-major 4-bit tensor, and back.
Tensor pack_nibbles(const Tensor& tensor);
Tensor unpack_nibbles(const Tensor& packed, DType dtype, const Shape& shape);

}  // namespace actorflow
