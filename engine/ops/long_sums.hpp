#pragma once

#include <functional>
#include <span>

#include "engine/ops/gemm.hpp"

// Each addition rounds at the size of the total so far, so a float32 sum of like terms drifts in proportion
// to its length: by a part in a thousand at 100,000 terms. These keep every chain of additions short.
namespace actorflow {

/// A sum of up to `max_plain_terms` may run in order. A longer one goes in stretches of `stretch_terms`.
inline constexpr int64_t max_plain_terms = 4096, stretch_terms = 1024;

/// Writes the sums over a range of terms. The range that starts at 0 is given the result itself, so it may
/// start from a bias, or add to what is there. The others must overwrite `sums`.
using SumStretch = std::function<void(int64_t first, int64_t end, Matrix<float> sums)>;

/// Halves the terms down to at most `stretch`, and adds up the halves. The rows of `result` are contiguous.
void sum_pairwise(Matrix<float> result, int64_t rows, int64_t columns, int64_t terms, int64_t stretch,
                  const SumStretch& sum);

/// The product over a range of its depth, as a `SumStretch` needs it.
inline Gemm<float> stretch_of(const Gemm<float>& whole, int64_t first, int64_t end, Matrix<float> sums) {
  return {whole.rows,
          whole.columns,
          end - first,
          whole.a.from(0, first),
          whole.b.from(first, 0),
          sums,
          first == 0 && whole.accumulates};
}

/// Adds row `i` of `terms` to row `positions[i]` of `table`, in order, for the positions from `begin` up to
/// `end`. `T` is float or double.
template <class T>
void add_to_rows(T* table, const T* terms, int64_t width, std::span<const int64_t> positions, int64_t begin,
                 int64_t end);

}  // namespace actorflow
