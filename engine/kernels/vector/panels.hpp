#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "engine/kernels/vector/arithmetic.hpp"
#include "engine/kernels/vector/tiles.hpp"

// The one matmul routine, under every tuned matmul and convolution: rows of A times a panel of B,
// which is a few vectors wide. Each sum runs in the order of its depth, or pairwise where that is long,
// however the rows and columns are cut.
namespace actorflow {

/// What is applied to sums while they are still in registers: clamp(sum + bias + residual).
struct RegisterEpilogue {
  const float* bias = nullptr;
  const float* residual = nullptr;
  int64_t residual_stride = 0;
  float low = -std::numeric_limits<float>::infinity(), high = std::numeric_limits<float>::infinity();

  /// The same for the part of the result that starts at a row and a column.
  RegisterEpilogue at(int64_t row, int64_t column) const {
    return {bias == nullptr ? nullptr : bias + column,
            residual == nullptr ? nullptr : residual + row * residual_stride + column, residual_stride, low,
            high};
  }
};

/// Where the rows of A start. They may be the windows of a convolution, along lines of images, which spares
/// it a copy.
struct Rows {
  const float* data;
  int64_t stride;
  int64_t per_line = INT64_MAX, line_stride = 0;
  int64_t lines_per_image = INT64_MAX, image_stride = 0;
};

/// In a narrow arithmetic, each float here is a word of it, and the depth counts the words of B. Integer sums
/// lie in the floats of `c` as they are, and take no `finish`.
struct PanelMatmul {
  Arithmetic arithmetic = Arithmetic::float32;
  Rows a;
  int64_t first_row = 0, rows;
  /// A row of A is runs of `run_length` floats at these offsets from its start. With no offsets, it is one
  /// run.
  std::span<const int64_t> runs;
  int64_t run_length;
  /// The distance between the floats of a run. A transposed A is read in place with its stored rows' stride
  /// here, and a `stride` of 1.
  int64_t a_step = row_words(arithmetic);
  /// Each row of the panel must be readable up to a whole number of vectors.
  const float* b;
  int64_t b_stride, columns;
  /// For row `first_row` and the panel's first column.
  Tile c;
  RegisterEpilogue finish;
  /// The sums go on from those in `c`, in place of the bias, so cutting the depth into slices changes no
  /// bits.
  bool continues = false;
  /// The result is too large to be in the core's own cache.
  bool fetches_result = false;
  /// Weights that are needed next, to be fetched meanwhile.
  std::span<const float> upcoming;
  /// The same for the next panel, where it is still some columns of a row-major matrix.
  Rows upcoming_rows{};

  int64_t depth() const { return run_length * (runs.empty() ? 1 : std::ssize(runs)); }
  bool is_summed_pairwise() const;
};

/// The rows that share one pass over a panel.
inline constexpr int64_t rows_per_pass = 6;
int64_t max_panel_width();
/// The width that cuts `columns` into the fewest and most even panels.
int64_t panel_width(int64_t columns);

void multiply_panel(const PanelMatmul& matmul);
/// Adds the residual to sums that hold their bias already, and clamps them.
void apply_finish(Tile sums, int64_t rows, int64_t columns, const RegisterEpilogue& finish);

/// Copies a matrix of `depth` by `columns` into a panel. One of its two strides must be 1.
void pack_panel(float* panel, int64_t width, const float* from, int64_t depth_stride, int64_t column_stride,
                int64_t depth, int64_t columns);

namespace detail {
void multiply_narrow_panel(const PanelMatmul& matmul);
}  // namespace detail

}  // namespace actorflow
