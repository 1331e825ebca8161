#pragma once

#include <functional>

#include "engine/ops/call.hpp"

// Which random numbers a node's elements get. In training, a run has only a part of each tensor: some rows of
// the batch, and perhaps a rank's share of one axis. An element's draw goes by its index in the whole, so the
// number of ranks and micro-batches changes nothing.
//
// | Attribute | Says |
// |---|---|
// | `batch_axis` | The axis whose outermost factor is the batch. 0 by default, and -1 for none. |
// | `split_axis`, `split_runs` | How tensor-parallel ranks share the tensor, if they do, as in `Sharding` |
// | `context_split_axis`, `context_split_runs` | The same for context-parallel ranks, which split it first |
namespace actorflow {

/// Elements of output 0 that are consecutive in the whole too.
struct DrawRun {
  int64_t first, length;
  /// The first one's index in the whole.
  int64_t index;
};

/// Where the elements of a node's tensor lie in the whole.
class DrawPlaces {
 public:
  DrawPlaces(const Call& call, Shape shape);

  /// The longest run that starts at `begin` and stops by `end`.
  DrawRun run_from(int64_t begin, int64_t end) const;

  /// A part that holds `own` consecutive elements out of each `period` of the whole, from `offset` on.
  struct Share {
    int64_t own = INT64_MAX, period = 0, offset = 0;
  };

 private:
  Share of_tensor_, of_context_, of_batch_;
};

/// Calls `body` on the pool, for runs that make up a tensor of this shape.
void for_each_draw_run(const Call& call, const Shape& shape, double element_ns,
                       const std::function<void(DrawRun)>& body);

/// A run of a dropout mask in training, which takes 32-bit arithmetic alone and so suits vector code.
struct MaskRun {
  static constexpr uint32_t stride = 0x9e3779b9, first_factor = 0x7feb352d, second_factor = 0x846ca68b;

  int64_t first, length;
  uint32_t counter, key, threshold;

  /// `offset` counts from the run's first element.
  bool keeps(int64_t offset) const {
    uint32_t x = counter + static_cast<uint32_t>(offset) * stride;
    x = (x ^ x >> 16) * first_factor;
    return (x ^ x >> 15 ^ key) * second_factor >= threshold;
  }
};

/// A node's dropout mask for a tensor. `ratio` is the share of the elements that it drops, in [0, 1).
class MaskDraws {
 public:
  MaskDraws(const Call& call, const Shape& shape, double ratio);

  /// The longest run that starts at `begin` and stops by `end`.
  MaskRun run_from(int64_t begin, int64_t end) const;

 private:
  DrawPlaces places_;
  RandomStream stream_;
  uint32_t threshold_;
};

/// Calls `body` on the pool, for runs that make up the mask of input 0.
void for_each_mask_run(const Call& call, double ratio, double element_ns,
                       const std::function<void(MaskRun)>& body);

}  // namespace actorflow
