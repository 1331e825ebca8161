// String tensors. An element only refers to its characters, so kernels move strings as they move int64.
//
// A tensor holds the characters of all its elements. While a kernel fills one, its elements may refer to
// those of the inputs, and the engine calls `own_strings` afterwards.
#pragma once

#include <cstring>

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// Valid for as long as the tensor that the element came from.
inline std::string_view view_of(String element) {
  if (element.stored == nullptr) return {};
  uint32_t length = 0;
  std::memcpy(&length, element.stored, sizeof(length));
  return {element.stored + sizeof(length), length};
}

/// A tensor with a copy of the texts, in row-major order.
Tensor make_strings(Shape shape, std::span<const std::string_view> texts);
Tensor make_strings(Shape shape, const std::vector<std::string>& texts);
/// Sets every element of a string tensor to a copy of its text.
void fill_strings(const Tensor& tensor, std::span<const std::string_view> texts);

/// The elements of a string tensor, valid for as long as it is.
std::vector<std::string_view> to_strings(const Tensor& tensor);

/// Copies in the characters that a string tensor's elements refer to elsewhere. Any other tensor is left
/// alone.
void own_strings(const Tensor& tensor);

/// Numbers to decimal text, or the other way. Fails on a text that is no number.
void cast_strings(const Tensor& to, const Tensor& from);

/// For `Tensor`'s constructor: so many empty strings.
std::shared_ptr<void> allocate_strings(int64_t count);

}  // namespace actorflow
