#pragma once

#include <map>

#include "engine/graph/graph.hpp"
#include "engine/ops/site.hpp"

namespace actorflow {

/// The sizes of an attention node, or of its gradient's.
struct AttentionWork {
  /// Of the queries, over all samples.
  double heads = 0;
  double queries = 0, keys = 0;
  /// The features of a query, and of a value.
  double depth = 0, value_depth = 0;
  /// How many keys a query sees, in the mean.
  double visible_keys = 0;
  bool has_dropout = false, is_gradient = false;
  /// The input that hides later keys, if one does.
  ValueId causal_mask = absent;

  double scores() const { return heads * queries * keys; }
  /// Of the matmuls that a fused kernel does for one score. Its gradient computes the score again.
  double operations_for_a_score() const {
    return is_gradient ? 2 * (3 * depth + 2 * value_depth) : 2 * (depth + value_depth);
  }
};

/// Tells causal masks from others without computing them.
class MaskReader {
 public:
  explicit MaskReader(const Graph& graph) : graph_(graph) {}

  /// Whether the mask is built from a triangle: a constant one, a Trilu, or a comparison of each query's
  /// position with each key's.
  bool is_causal(ValueId mask);

 private:
  const Graph& graph_;
  std::map<ValueId, bool> known_;
};

/// Makes each Attention operator the body of a fused attention, so that its gradient is one node too, and no
/// scores pass between the two. Only for a stage that will not be run.
void group_attention_operators(Graph& stage);

/// Nothing for a node of another kind.
std::optional<AttentionWork> attention_work_of(const Site& site, MaskReader& masks);

}  // namespace actorflow
