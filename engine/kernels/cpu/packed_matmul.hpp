#pragma once

#include "engine/kernels/epilogue.hpp"

namespace actorflow {

class StackedRows;

/// Rows times weights that lie as one panel after another. Convolutions and matmuls both come to
/// this.
struct PackedMatmul {
  Arithmetic arithmetic = Arithmetic::float32;
  /// As in `PanelMatmul`, these count words.
  Rows a{};
  int64_t rows = 0;
  std::span<const int64_t> runs;
  int64_t run_length = 0;
  const float* panels;
  int64_t width, columns;
  /// For a grouped convolution: how much further on the rows of A start, for each panel.
  std::span<const int64_t> panel_offsets;
  StoredTile c;
  StoredEpilogue finish;
  /// Of int8 weights, by column. Null where they are all 0.
  const int32_t* zero_points = nullptr;

  int64_t offset_for(int64_t column) const {
    return panel_offsets.empty() ? 0 : panel_offsets[column / width];
  }
  int64_t depth() const { return run_length * std::max<int64_t>(1, std::ssize(runs)); }
};

/// Computes it on the pool.
void multiply(const PackedMatmul& matmul, const Epilogue& epilogue);

/// Computes the matmuls of several runs in one pass over their weights, with the bits that each has alone.
/// `stacked` has all their rows, and each of `runs` has its own result and epilogue.
void multiply_stacked(const PackedMatmul& stacked, const StackedRows& rows,
                      std::span<const PackedMatmul* const> runs, const Epilogue& epilogue);

/// Computes it on this thread, for a few rows whose weights are in cache.
void multiply_here(const PackedMatmul& matmul, const Epilogue& epilogue);

/// The estimated time for a product of these sizes, whose weights come from memory. `depth` counts elements.
double packed_matmul_ns(double rows, int64_t depth, int64_t columns,
                        Arithmetic arithmetic = Arithmetic::float32);

}  // namespace actorflow
