#pragma once

#include <filesystem>

#include "engine/files/output.hpp"
#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// Reads a NumPy file of any version, order and endianness into a row-major tensor.
Tensor read_npy(const std::filesystem::path& path);

/// Writes a tensor in its logical shape. NumPy has no bfloat16 or smaller floats, so those are written as
/// float32.
void write_npy(const std::filesystem::path& path, const Tensor& tensor, OutputKind kind = OutputKind::result);

}  // namespace actorflow
