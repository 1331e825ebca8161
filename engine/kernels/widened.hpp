#pragma once

#include "engine/kernels/scratch.hpp"
#include "engine/kernels/vector/stored_epilogue.hpp"

// A few rows of a tensor as float32, for the length of a scope. Rows that are stored so are used in place.
namespace actorflow {

class FloatRows {
 public:
  FloatRows(const StoredTile& stored, int64_t rows, int64_t columns) : tile{stored.floats(), stored.stride} {
    if (!stored.is_float32() || stored.quantization)
      tile = {scratch_.emplace(rows * columns).data(), columns};
  }

  Tile tile;

 protected:
  std::optional<Scratch> scratch_;
};

/// For reading.
class Widened : public FloatRows {
 public:
  Widened(const StoredTile& stored, int64_t rows, int64_t columns) : FloatRows(stored, rows, columns) {
    if (scratch_) convert_tile({tile.data, tile.stride}, stored, rows, columns);
  }
};

/// For writing. The rows are stored as the scope ends.
class Narrowed : public FloatRows {
 public:
  Narrowed(const StoredTile& stored, int64_t rows, int64_t columns)
      : FloatRows(stored, rows, columns), stored_(stored), rows_(rows), columns_(columns) {}
  Narrowed(const Narrowed&) = delete;
  ~Narrowed() {
    if (scratch_) finish_sums(stored_, tile, rows_, columns_, {});
  }

 private:
  StoredTile stored_;
  int64_t rows_, columns_;
};

}  // namespace actorflow
