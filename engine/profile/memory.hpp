#pragma once

#include "engine/profile/activity.hpp"

namespace actorflow {

/// One tensor of one run, from when its node starts until its last reader has finished.
struct Lifetime {
  const TensorRecord* tensor;
  /// The place of its producer among the activity's nodes.
  int32_t node;
  int64_t bytes, begin, end;
};

/// Of the tensors that runs compute, in the order of their beginnings. Views count as their sources.
std::vector<Lifetime> find_lifetimes(const Activity& activity);

/// Each time at which a value changed, with the new value.
using Points = std::vector<std::pair<int64_t, int64_t>>;

/// Turns changes into values, one for each instant.
void accumulate(Points& changes);

/// By rank, the bytes that are alive.
std::map<int, Points> live_bytes(const Activity& activity, std::span<const Lifetime> lifetimes);

}  // namespace actorflow
