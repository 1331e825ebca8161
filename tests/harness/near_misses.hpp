#pragma once

#include "harness/graphs.hpp"

namespace actorflow::test {

/// How to write a seed's graph. Its nodes are the same in every rendering, and so are its values, which
/// float16 holds exactly.
struct Rendering {
  DType dtype = DType::float32;
  /// Moves each random value by up to this part of itself, to find out how much that moves the results.
  double jitter = 0;
  uint64_t jitter_seed = 0;
};

/// A tiny graph around the pattern of one pass. Each detail of the pattern may be slightly wrong, any tensor
/// inside it may also be an output, and inputs and scalars may hold NaN, infinities, zeros and subnormals.
TestGraph near_miss(uint64_t seed, const Rendering& rendering);

}  // namespace actorflow::test
