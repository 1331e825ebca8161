#pragma once

#include "engine/kernels/epilogue.hpp"
#include "engine/ops/gemm.hpp"

// Products of two matrices that both vary, so that neither was packed ahead. Either may be transposed. The
// depth must not be 0.
namespace actorflow {

/// Copies a matrix of `depth` by `columns` into a panel of float32 or of bfloat16.
void pack_panel(Arithmetic arithmetic, float* panel, int64_t width, Matrix<const float> from, int64_t depth,
                int64_t columns);

/// On this thread alone. With no `finish`, the result may be transposed, or accumulated into.
void multiply_here(const Gemm<float>& matmul, const RegisterEpilogue& finish = {});

/// On the pool, cut for so many threads. The result is row-major with no gaps, and is not accumulated into.
void multiply_streamed(const Gemm<float>& matmul, const RegisterEpilogue& finish, const Epilogue& epilogue,
                       int64_t threads);

/// The same with both factors rounded to bfloat16. Only where `has_bfloat16_dot()`.
void multiply_rounded(const Gemm<float>& matmul, const RegisterEpilogue& finish, const Epilogue& epilogue);

}  // namespace actorflow
