// How the ranks and micro-batches of a training job hold a tensor between them.
#pragma once

#include "engine/mesh/parallel_layout.hpp"
#include "engine/tensor/layout.hpp"

namespace actorflow {

struct Share {
  /// What the data-parallel ranks, and their micro-batches, each hold.
  enum Kind : uint8_t {
    same,
    /// The places on `axis` that belong to their samples.
    rows,
    summands,
    /// One of equal pieces of a flattened tensor of shape `shape`.
    pieces,
  };
  Kind kind = same;
  size_t axis = 0;
  /// In an axis such as `[length * batch]`, the samples are interleaved. This is how many elements in a row
  /// belong to one sample there. It is 0 where all of a sample's elements lie together.
  int64_t interleave = 0;
  Shape shape;
  /// Between the tensor-parallel ranks.
  Sharding sharding;
  /// Between the context-parallel ranks.
  Sharding context;
  /// So many expert-parallel ranks split axis 0.
  int experts = 1;
};

/// Where a dump's rank is in its job.
struct Position {
  int tensor_parts = 1, data_shares = 1;
  Coordinates coordinates;
  /// As flags. Two jobs with the same have the same graphs, and can be compared rank by rank.
  std::string layout;
  int context_parts = 1;
};

}  // namespace actorflow
