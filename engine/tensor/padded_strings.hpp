// NumPy's arrays of strings, in which each is padded with zeros to one length. Here such an array is a tensor
// with one more axis: of uint32 for its characters, or of uint8 for its bytes.
#pragma once

#include "engine/tensor/tensor.hpp"

namespace actorflow {

Tensor unpad_strings(const Tensor& padded);
/// Gives characters if all the strings are UTF-8, and else bytes.
Tensor pad_strings(const Tensor& strings);

}  // namespace actorflow
