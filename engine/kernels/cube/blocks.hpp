#pragma once

#include "engine/kernels/epilogue.hpp"

// The cube's one operation: rows of 16-wide blocks, times a column of 16x16 blocks. Convolutions and matrix
// matmuls both come to this.
namespace actorflow::cube {

inline constexpr int64_t block = 16;
/// How many rows one work item should have, at most.
inline constexpr int64_t strip_rows = 64 * rows_per_pass;

/// The sums for up to one block of columns, in a result whose rows are one block wide.
struct BlockMatmul {
  Rows a;
  int64_t first_row = 0, rows;
  /// Where each block of a row starts, and how many of its elements count.
  std::span<const int64_t> blocks;
  int64_t block_depth = block;
  /// As depth by `block`.
  const float* b;
  /// The logical columns, which index the bias.
  int64_t first_column, columns;
  /// Of the first sum, in the result and in any residual.
  int64_t offset;
};

/// Writes a part of the call's result, through its epilogue.
void multiply_blocks(const BlockMatmul& matmul, const Epilogue& epilogue, const Call& call);

/// Makes `matmul.b` of blocks that are stored as columns by depth, `stride` apart.
void load_transposed(float* to, const BlockMatmul& matmul, const float* from, int64_t stride);

/// The estimated time for a product of these sizes, padding included.
double block_matmul_ns(double rows, int64_t depth, int64_t columns);

}  // namespace actorflow::cube
