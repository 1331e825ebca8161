#pragma once

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// Rows of real numbers, `stride` elements apart, in the type that stores them: float32, float16, bfloat16 or
/// quantised uint8. It lets a kernel that computes in float32 read and write the narrow types.
struct StoredTile {
  StoredTile() = default;
  template <class T>
  StoredTile(const T* data, int64_t stride)
      : data(reinterpret_cast<std::byte*>(const_cast<T*>(data))), stride(stride), dtype(dtype_of<T>()) {}
  StoredTile(void* data, int64_t stride, const Form& form)
      : data(static_cast<std::byte*>(data)),
        stride(stride),
        dtype(form.dtype),
        quantization(form.quantization) {}
  StoredTile(const Tensor& tensor, int64_t stride) : StoredTile(tensor.bytes(), stride, tensor.form()) {}

  explicit operator bool() const { return data != nullptr; }
  bool is_float32() const { return dtype == DType::float32; }
  float* floats() const { return reinterpret_cast<float*>(data); }

  /// The part that starts at a row and a column.
  StoredTile at(int64_t row, int64_t column) const {
    StoredTile part = *this;
    if (data != nullptr) part.data += (row * stride + column) * size_of(dtype);
    return part;
  }

  void skip_rows(int64_t rows) { data += rows * stride * size_of(dtype); }

  std::byte* data = nullptr;
  int64_t stride = 0;
  DType dtype = DType::float32;
  Quantization quantization;
};

/// Whether a tensor in this form can be a `StoredTile`.
inline bool holds_reals(const Form& form) {
  return form.dtype == DType::float32 || dtypes::halves.contains(form.dtype) || form.quantization;
}

/// Rounds to nearest, ties to even. A value out of range becomes infinite in fp16 or bf16, and saturates a
/// byte.
void convert_tile(const StoredTile& to, const StoredTile& from, int64_t rows, int64_t columns);

}  // namespace actorflow
