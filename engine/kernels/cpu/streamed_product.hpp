#pragma once

#include "engine/kernels/epilogue.hpp"
#include "engine/ops/matrix_product.hpp"

// Products of two matrices that both vary, so that neither was packed ahead. Either may be transposed. The
// depth must not be 0.
namespace actorflow {

/// On this thread alone. With no `finish`, the result may be transposed, or accumulated into.
void multiply_here(const MatrixProduct<float>& product, const Finish& finish = {});

/// On the pool, cut for so many threads. The result is row-major with no gaps, and is not accumulated into.
void multiply_streamed(const MatrixProduct<float>& product, const Finish& finish, const Epilogue& epilogue,
                       int64_t threads);

}  // namespace actorflow
