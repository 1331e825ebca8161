#pragma once

#include "engine/check.hpp"
#include "engine/ops/gemm.hpp"
#include "engine/ops/operands.hpp"

namespace actorflow {

/// The sizes of an attention operand, which is `[batch, heads, length, size]` or, packed,
/// `[batch, length, heads * size]`.
struct Heads {
  /// The attribute `count_name` gives the number of heads of a packed input.
  static Heads of(const Operands& node, size_t port, std::string_view count_name) {
    const Dims dims = node.dims(port);
    if (dims.size() == 4) return {dims[0], dims[1], dims[2], dims[3]};
    check(dims.size() == 3, "input {} must have three or four axes", port);
    const int64_t count = node.attributes().integer(count_name);
    check(count > 0 && (!dims[2].is_fixed() || dims[2].size() % count == 0),
          "{} {} does not divide the size {}", count_name, count, dims[2]);
    return {dims[0], count, dims[1], exact_divide(dims[2], count), true};
  }

  Dims dims() const {
    return is_packed ? Dims{batch, length, count * size} : Dims{batch, count, length, size};
  }

  /// One head of one sample, with a row for each token.
  template <class T>
  Matrix<T> matrix(T* data, int64_t sample, int64_t head) const {
    const int64_t width = size.size(), heads = count.size(), rows = length.size();
    if (is_packed) return {data + (sample * rows * heads + head) * width, heads * width};
    return {data + (sample * heads + head) * rows * width, width};
  }

  Dim batch, count, length, size;
  bool is_packed = false;
};

}  // namespace actorflow
