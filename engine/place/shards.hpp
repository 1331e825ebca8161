// The parts of a tensor that tensor-parallel ranks hold. All tensors here are row-major.
#pragma once

#include <span>
#include <string>

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// Such as `replicated`, `split on axis 1` or `split on axis 1 in 3 runs`.
std::string format_as(Sharding sharding);

/// What rank `index` of `count` holds. A replicated tensor is not copied, and rank 0 has all of a partial
/// sum.
Tensor shard_of(const Tensor& whole, Sharding sharding, int index, int count);
/// The whole, from each rank's part in rank order.
Tensor join_shards(std::span<const Tensor> parts, Sharding sharding);

/// The same two for a split, into memory that exists.
void copy_shard(const Tensor& part, const Tensor& whole, Sharding sharding, int index, int count);
void paste_shard(const Tensor& whole, const Tensor& part, Sharding sharding, int index, int count);

}  // namespace actorflow
