#pragma once

#include "engine/kernels/vector/panels.hpp"
#include "engine/tensor/stored_tile.hpp"

namespace actorflow {

/// `RegisterEpilogue` for sums and tensors that are not all float32: clamp(rounded(sum + bias) + residual).
struct StoredEpilogue {
  /// What the sums start from, by column. For integer sums these words are int32.
  const float* bias = nullptr;
  /// Only for integer sums, which stand for sum * factor + addend. `scale_columns` makes all three.
  const float* factors = nullptr;
  const float* addends = nullptr;
  /// Where the model quantises the sums, and then goes on.
  Quantization rounding;
  StoredTile residual;
  float low = RegisterEpilogue().low, high = RegisterEpilogue().high;

  bool has_integer_sums() const { return factors != nullptr; }
  /// What the sums count in, on their way to a result. That of a quantised one saves a multiplication.
  float unit(const StoredTile& result) const {
    if (rounding) return rounding.scale;
    return result.quantization ? result.quantization.scale : 1;
  }

  /// Asks for the cache lines of the residual and the result, so that they are there by the time that the
  /// sums are.
  void fetch(const StoredTile& result, int64_t rows, int64_t columns) const;

  /// The same for the part of the result that starts at a row and a column.
  StoredEpilogue at(int64_t row, int64_t column) const {
    const auto from_column = [column](const float* list) { return list == nullptr ? list : list + column; };
    return {from_column(bias),
            from_column(factors),
            from_column(addends),
            rounding,
            residual.at(row, column),
            low,
            high};
  }
};

/// A product of bytes stands for scale * sum((a - zero point) * (w - zero point)) + bias.
struct ColumnScaling {
  Quantization rows;
  /// By column. The bias may be null. The sums are of the weights less their zero points.
  const float *scales, *bias;
  const int32_t* sums;
  int64_t columns;
};

/// Points a finish at its three lists, which it writes into `memory`. That has room for three times
/// `columns`.
void scale_columns(StoredEpilogue& finish, float* memory, const ColumnScaling& scaling, float unit);

/// Takes from each integer sum its row's sum times its column's zero point.
void subtract_zero_points(Tile sums, int64_t rows, int64_t columns, const int32_t* row_sums,
                          const int32_t* zero_points);

/// Integer sums must be at most a panel wide. `to` may be the sums themselves. Where it is float32 and has a
/// quantization, the floats are rounded to the values which that can hold.
void finish_sums(const StoredTile& to, Tile sums, int64_t rows, int64_t columns,
                 const StoredEpilogue& finish);

}  // namespace actorflow
