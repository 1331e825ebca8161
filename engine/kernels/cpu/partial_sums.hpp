#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "engine/kernels/vector/tiles.hpp"
#include "engine/tensor/shape.hpp"

namespace actorflow {

/// Calls `body(first, end)` for even pieces of a range, none longer than `limit`.
template <class Body>
void for_each_piece(int64_t first, int64_t end, int64_t limit, const Body& body) {
  const int64_t length = end - first, pieces = divide_up(length, limit);
  for (int64_t piece = 0; piece < pieces; ++piece)
    body(first + piece * length / pieces, first + (piece + 1) * length / pieces);
}

/// Starts each row of sums from `first`, or from zeros where that is null.
void fill_rows(Tile sums, int64_t rows, int64_t columns, const float* first);

/// A range of the terms of a long sum, for one block of its result.
struct SumPart {
  int64_t first, end, block;
  /// Laid out as the whole result. The block's share of it is to be overwritten.
  float* sums;
};

/// Fills `result` with sums over `terms`, on the pool. Where its blocks are too few to share out, the terms
/// are cut into ranges too, at places that follow from the sizes alone. `add` sums `chunk` terms at
/// a time in registers, and is given few enough chunks that adding them up does not drift.
void sum_in_parts(std::span<float> result, int64_t terms, int64_t chunk, int64_t blocks, double work_ns,
                  const std::function<void(const SumPart&)>& add);

}  // namespace actorflow
