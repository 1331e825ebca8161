#pragma once

#include "engine/kernels/vector/tiles.hpp"
#include "engine/ops/gemm.hpp"
#include "engine/tensor/paged_cache.hpp"

namespace actorflow {

/// A cache of keys or values, paged or row-major, as pages to multiply by. Both give the same bits.
class CachePages {
 public:
  CachePages(const Tensor& cache, CacheKind kind);

  /// A row for each token from this one to the end of its page. `head` counts on through the samples.
  Matrix<float> from_token(int64_t head, int64_t token) const;

  /// The memory of the page that starts at a token, or none past the last.
  std::span<const float> page(int64_t head, int64_t token) const;

  /// The dot products of rows of queries with the keys from `first`, where a page starts, up to `end`.
  /// `afterwards` is what the caller reads next, and is fetched meanwhile.
  void score(Tile scores, Tile queries, int64_t rows, int64_t head, int64_t first, int64_t end,
             std::span<const float> afterwards) const;
  /// The same values, summed by rows of weights.
  void sum(Tile sums, Tile weights, int64_t rows, int64_t head, int64_t first, int64_t end,
           std::span<const float> afterwards) const;

 private:
  float* data_;
  int64_t size_, length_, head_stride_, page_stride_;
  bool is_transposed_;
};

}  // namespace actorflow
