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

  /// The dot products of rows of queries with the keys from `first`, where a page starts, up to `end`.
  void score(Tile scores, Tile queries, int64_t rows, int64_t head, int64_t first, int64_t end) const;
  /// The same values, summed by rows of weights.
  void sum(Tile sums, Tile weights, int64_t rows, int64_t head, int64_t first, int64_t end) const;

 private:
  /// What the page after this one holds, if there is one.
  std::span<const float> next_page(int64_t head, int64_t token) const;

  float* data_;
  int64_t size_, length_, head_stride_, page_stride_;
  bool is_transposed_;
};

}  // namespace actorflow
