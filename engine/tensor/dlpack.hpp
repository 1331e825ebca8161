// Tensors as DLPack describes them, for the C interface and for Python.
#pragma once

#include <dlpack/dlpack.h>

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// Nothing for a dtype that DLPack lacks. An integer of fewer than 8 bits goes as the byte that holds it, and
/// a string as an opaque handle, which is a `const char*`.
std::optional<DLDataType> dlpack_dtype(DType dtype);

/// Reads it in place if it is contiguous and aligned, and else copies it.
Tensor from_dlpack(const DLTensor& foreign);

/// Shares a row-major tensor, which it keeps alive until its deleter is called. float4 goes as float32.
DLManagedTensorVersioned* to_dlpack(const Tensor& tensor);

}  // namespace actorflow
