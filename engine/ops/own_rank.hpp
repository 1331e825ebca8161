// For operators whose result depends on which rank of a group runs them.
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

/// In the attribute `group`, which by default is that of tensor parallelism.
inline int own_place(const Call& call) {
  const Rank* rank = call.run_context().rank;
  const Group group = group_named(call.attributes().text("group", "tensor"));
  check(rank != nullptr && rank->layout.size(group) == rank_count(call),
        "it runs only on the ranks of a training job");
  return rank->place(group);
}

}  // namespace actorflow
