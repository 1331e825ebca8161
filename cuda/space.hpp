#pragma once

#include <string>

#include "engine/tensor/layout.hpp"

namespace actorflow::cuda {

/// An array that a sweep walks, with a stride along each axis of the space.
struct Operand {
  DType dtype;
  Strides strides;
  int64_t offset = 0;
  /// Device code for a further offset, which may use the inputs before this one.
  std::string shift;
  /// It has no memory, and each element is its own offset.
  bool is_counter = false;
};

/// A tensor with no blocks, broadcast to `whole`.
Operand broadcast_operand(const Form& form, const Shape& shape, const Shape& whole);
/// The index along one axis.
Operand axis_counter(size_t axis, size_t rank);

/// The elements that a sweep visits. A row is those that differ only along the reduced axes.
struct Space {
  Shape shape;
  std::vector<Operand> inputs, outputs;
  /// By axis, or empty where none is.
  std::vector<bool> reduced;
};

/// Axes in the order of memory, merged where they can be, with each operand's strides, inputs first.
struct Axes {
  Shape shape;
  std::vector<Strides> strides;
};

/// How threads share a space. It follows from the sizes alone, and with it the order of each sum.
struct Tiling {
  explicit Tiling(const Space& space);

  /// The axes whose last one a thread takes `width` elements of at a time. It is counted in such packs.
  const Axes& packed() const { return packs_in_row ? row : kept; }
  int64_t rows_per_block() const { return threads / lanes; }

  Axes kept, row;
  bool packs_in_row = false;
  int64_t width = 1;
  /// By operand: the distance between the elements of a pack, and whether one access moves them all.
  Strides steps;
  std::vector<bool> is_contiguous;
  /// The threads that share a row, and those of a block.
  int64_t lanes = 1, threads = 256;
  /// Whether 32 bits hold every offset.
  bool is_small = true;

 private:
  void choose_width(const std::vector<Operand>& operands);
  void choose_lanes();
};

}  // namespace actorflow::cuda
