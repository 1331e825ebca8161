#pragma once

#include "engine/kernels/vector/panels.hpp"
#include "engine/tensor/stored_tile.hpp"

// `multiply_panel` for weights of 4 or 8 bits that have a scale for each block of the depth. The weights stay
// packed until they are in registers.
namespace actorflow {

struct BlockFormat {
  int64_t bits, block_size, blocks;
  /// Whether each block of a row is rounded to int8, which makes a block's sums integers.
  bool quantizes_rows;

  /// The words of one block of a column of weights, and of a row.
  int64_t weight_words() const { return block_size * bits / 32; }
  int64_t row_words() const { return quantizes_rows ? block_size / 4 : block_size; }
  /// A prepared row holds its blocks' words, then their scales, and then what their sums start from.
  int64_t row_stride() const { return blocks * (row_words() + 2); }
};

/// The kernels take blocks whose size is a multiple of this.
inline constexpr int64_t block_size_step = 16;

/// Writes one row of `depth` values in the form that `multiply_block_panel` reads.
void prepare_block_row(float* to, const StoredTile& row, int64_t depth, const BlockFormat& format);

struct BlockPanelMatmul {
  BlockFormat format;
  /// Prepared rows.
  const float* a;
  int64_t rows;
  /// Each holds rows of `width`: of words, and of a scale and a zero point for each block. With no zero
  /// points, they are the middle of the range.
  const float* weights;
  const float* scales;
  const uint8_t* zero_points;
  int64_t width, columns;
  const float* bias;
  /// Its rows must be writable up to a whole number of vectors.
  Tile c;
};

void multiply_block_panel(const BlockPanelMatmul& matmul);

}  // namespace actorflow
