// The parts of a tensor that tensor-parallel ranks hold. All tensors here are row-major.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "engine/graph/dim.hpp"
#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// A split whose runs have a given length, or nothing where a `Sharding` cannot hold the numbers. An axis of
/// an open size, such as batch times heads, has an open number of runs, and the split keeps their length
/// instead.
std::optional<Sharding> split_into_runs(size_t axis, Dim size, int64_t length);
/// The length of a split's runs, where its axis has `size` places in the whole tensor.
int64_t run_length(Sharding split, int64_t size);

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
