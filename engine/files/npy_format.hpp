// The NPY format itself, for arrays that are not files of their own or are too large to copy.
#pragma once

#include <filesystem>
#include <functional>

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// Fills the span with a stream's next bytes, or fails.
using ReadBytes = std::function<void(std::span<std::byte>)>;

/// Reads a stream of `size` bytes into a row-major tensor.
Tensor read_npy_stream(const ReadBytes& read, int64_t size);

/// As `read_npy`, but a large array is read in place where its order and endianness allow.
Tensor map_npy(const std::filesystem::path& path, int64_t min_mapped_bytes = int64_t{16} << 20);

/// What goes before the bytes of a row-major tensor whose dtype NumPy has.
std::string npy_header(const Tensor& tensor);

}  // namespace actorflow
