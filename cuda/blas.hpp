#pragma once

#include "cuda/compile_cache.hpp"
#include "cuda/queue.hpp"

namespace actorflow::cuda {

/// A stack of matrices. Either stride within a matrix is 1.
struct MatrixStack {
  int64_t row_stride, column_stride, stack_stride = 0;
};

/// result = relu(alpha a b + bias + residual), on row-major results, with sums in float32.
struct MatmulShape {
  DType dtype;
  int64_t rows, columns, depth, count = 1;
  MatrixStack a, b;
  float alpha = 1;
  bool has_bias = false, has_residual = false, has_relu = false, allows_tf32 = false;
  /// In bytes, of every address that it is given.
  int64_t alignment = 64;
};

/// A matmul by cuBLASLt, on the algorithm that its heuristic ranks first.
class BlasMatmul {
 public:
  explicit BlasMatmul(const MatmulShape& shape);

  struct Arrays {
    void* result;
    const void *a, *b, *bias = nullptr, *residual = nullptr;
  };

  int64_t workspace_bytes() const;
  /// By default, the workspace is the queue's scratch memory.
  void operator()(Queue& queue, const Arrays& arrays, void* workspace = nullptr) const;

 private:
  class Algorithm;
  std::shared_future<std::shared_ptr<Algorithm>> algorithm_;
};

}  // namespace actorflow::cuda
