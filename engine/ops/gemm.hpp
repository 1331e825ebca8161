#pragma once

#include <algorithm>

#include "engine/tensor/shape.hpp"

namespace actorflow {

/// A matrix in memory that someone else owns. One of its strides is 1, and its rows do not overlap.
template <class T>
struct Matrix {
  T* data;
  int64_t row_stride;
  int64_t column_stride = 1;

  T& operator()(int64_t row, int64_t column) const { return *from(row, column).data; }
  /// The part whose first element is the given one.
  Matrix from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

/// `a` is `rows` by `depth` and `b` is `depth` by `columns`. The result's rows are contiguous.
template <class A, class B = A, class Result = A>
struct Gemm {
  int64_t rows, columns, depth;
  Matrix<const A> a;
  Matrix<const B> b;
  Matrix<Result> result;
  /// Adds to what the result holds, where otherwise it may be uninitialised.
  bool accumulates = false;
};

/// Runs on the pool, in blocks that depend on the sizes alone. `T` is float, double, or an integer of 32 or
/// 64 bits, which wraps.
template <class T>
void multiply(const Gemm<T>& matmul);

using ByteGemm = Gemm<uint8_t, int8_t, int32_t>;
/// Like `multiply`, and exact on every processor.
void multiply_bytes(const ByteGemm& matmul);

/// A rough time for a matmul, for `parallel_for`.
inline double matmul_ns(int64_t rows, int64_t columns, int64_t depth) {
  return 100 +
         0.02 * static_cast<double>(rows + 8) * static_cast<double>(columns) * static_cast<double>(depth);
}

/// Cuts a range into nearly equal strips of about `limit` at most, which start at whole vectors.
class Strips {
 public:
  Strips(int64_t size, int64_t limit)
      : size_(size), width_(size <= limit ? size : round_up(divide_up(size, divide_up(size, limit)), 16)) {}

  int64_t count() const { return size_ == 0 ? 0 : divide_up(size_, width_); }
  /// The length of every strip but the last.
  int64_t width() const { return width_; }
  int64_t first(int64_t strip) const { return strip * width_; }
  int64_t length(int64_t strip) const { return std::min(width_, size_ - first(strip)); }

 private:
  int64_t size_, width_;
};

}  // namespace actorflow
