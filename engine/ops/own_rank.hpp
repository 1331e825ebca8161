// For operators whose result depends on which tensor-parallel rank runs them.
#pragma once

#include "engine/check.hpp"
#include "engine/mesh/rank.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {

/// Like a random one, such an operator gives what its inputs do not tell, and so it is never folded.
inline Operator by_rank(Operator op) {
  op.kind = Kind::random;
  op.in_onnx = false;
  return op;
}

/// The attribute `size`.
inline int rank_count(const Operands& node) {
  const int64_t size = node.attributes().integer("size");
  check(size >= 1 && size <= ParallelLayout::max_ranks, "a group cannot have {} ranks", size);
  return static_cast<int>(size);
}

inline int own_place(const Call& call) {
  const Rank* rank = call.run_context().rank;
  check(rank != nullptr && rank->layout.tensor == rank_count(call),
        "it runs only on the ranks of a training job");
  return rank->coordinates.tensor;
}

}  // namespace actorflow
