#pragma once

#include <functional>

#include "engine/graph/dim.hpp"
#include "engine/ops/gemm.hpp"
#include "engine/tensor/tensor.hpp"

namespace actorflow {

inline constexpr DTypeSet matmul_dtypes =
    dtypes::floats | DTypeSet{DType::int32, DType::int64, DType::uint32, DType::uint64};

/// The shape of NumPy's `matmul`. Fails where the operands are sure not to fit.
Dims matmul_dims(Dims a, Dims b);

/// The operations in a matmul with this result, whose left operand is `a`.
double matmul_work(const Dims& result, const Dims& a);

/// One of the matmuls that make up a `matmul`.
struct StackedMatmul {
  int64_t rows, columns, depth;
  /// The places of its three matrices in their stacks.
  int64_t a_index, b_index, result_index;

  int64_t result_offset() const { return result_index * rows * columns; }

  /// The product of its matrices in the two operands, with no result yet.
  template <class A, class B = A, class Result = A>
  Gemm<A, B, Result> of(const Tensor& a, const Tensor& b) const {
    return {rows,
            columns,
            depth,
            {a.data<A>() + a_index * rows * depth, depth},
            {b.data<B>() + b_index * depth * columns, columns}};
  }
};

/// Calls `body` on the pool for each product of operands with these shapes.
void for_each_matmul(const Shape& a, const Shape& b, const std::function<void(const StackedMatmul&)>& body);

/// NumPy's `matmul` on row-major tensors of one of `matmul_dtypes`.
void matmul_into(const Tensor& result, const Tensor& a, const Tensor& b);

}  // namespace actorflow
