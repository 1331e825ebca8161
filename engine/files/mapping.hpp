#pragma once

#include <filesystem>

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// A tensor that reads a part of a file in place, which spares a weight one copy on its way to being packed.
/// The offset must be a multiple of the element's size.
Tensor map_tensor(const std::filesystem::path& path, int64_t offset, const Form& form, const Shape& shape);

/// Whether a tensor reads a file in place. It would change with the file, so no model keeps one.
bool is_mapped(const Tensor& tensor);

/// Whether each slab of a tensor's floats passes a test. A mapped tensor's pages are let go as it is read.
bool all_slabs(const Tensor& floats, bool (*passes)(std::span<const float>));

/// Frees the memory that reading a mapped tensor has taken. The system reads it again if it is wanted. Any
/// other tensor is left alone.
void drop_pages(const Tensor& tensor);

/// Does what `convert_into` does. It reads a large mapped tensor a slab at a time and lets each slab's pages
/// go, so that the tensor is never in memory twice.
void convert_in_slabs(const Tensor& to, const Tensor& from, int64_t slab_bytes = 16 << 20);

}  // namespace actorflow
