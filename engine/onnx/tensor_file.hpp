// The `.pb` files of ONNX's test data.
#pragma once

#include <filesystem>

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// Reads the bytes of a `TensorProto`, and returns its name, which may be empty, and its value.
std::pair<std::string, Tensor> read_tensor_proto(std::string_view bytes, const std::filesystem::path& path);

/// The same for a value of the dtype. A sequence is a `SequenceProto`, and an optional an `OptionalProto`.
std::pair<std::string, Tensor> read_value_proto(std::string_view bytes, const std::filesystem::path& path,
                                                DType dtype);

}  // namespace actorflow
