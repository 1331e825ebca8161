#pragma once

#include "cuda/compile_cache.hpp"
#include "cuda/queue.hpp"
#include "engine/ops/window.hpp"

namespace actorflow::cuda {

/// result = relu(convolution + residual + bias), on channels-last tensors over two or three axes, with sums
/// in float32.
struct ConvolutionShape {
  DType dtype;
  Shape input, weights, result;
  Window window;
  bool has_bias = false, has_residual = false, has_relu = false, allows_tf32 = false;
};

/// A convolution by cuDNN, on the first engine of its heuristic that is repeatable and rounds nothing more
/// than it was asked to.
class DnnConvolution {
 public:
  explicit DnnConvolution(const ConvolutionShape& shape);

  /// False where cuDNN has no such engine. It waits for the answer.
  bool exists() const;
  /// What is to be given as `workspace`.
  int64_t workspace_bytes() const;
  void operator()(Queue& queue, void* workspace, void* result, void* input, void* weights, void* bias,
                  void* residual) const;

 private:
  class Engine;
  CompileCache<Engine>::Order engine_;
};

}  // namespace actorflow::cuda
