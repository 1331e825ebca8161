// Models that hold the same weights in the same form hold them once, across all the engines of a process.
#pragma once

#include <map>

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// An identical tensor that some model holds already, or else this one. Nobody may write to it afterwards.
/// It compares the bytes, so it does not matter where they came from.
Tensor share_weights(Tensor weights);

/// The size of each block of weights, by its address.
using WeightBlocks = std::map<const void*, int64_t>;

/// While it lives, what `share_weights` returns on this thread is added to a list.
class WeightListing {
 public:
  explicit WeightListing(WeightBlocks& blocks);
  WeightListing(const WeightListing&) = delete;
  ~WeightListing();

 private:
  WeightBlocks* before_;
};

}  // namespace actorflow
