#pragma once

#include "engine/ops/site.hpp"
#include "engine/options/model_options.hpp"
#include "engine/plan/phases.hpp"

namespace actorflow {

/// A stage's graph at the sizes of one micro-batch, in the order in which one device takes its nodes.
class SizedStage {
 public:
  /// The graph's open sizes must all be in proportion to its batch. It must outlive this.
  SizedStage(const Graph& graph, int64_t samples, Precision precision);

  const Graph& graph() const { return graph_; }
  /// Phase by phase. Sums over micro-batches, and all that follows them, come as early as they can.
  const std::vector<NodeId>& order() const { return order_; }
  Phase phase(NodeId id) const { return phases_[id]; }

  Site site(NodeId id) const;
  const Facts& facts(ValueId id) const;
  /// Whether a node's float32 tensors are stored as fp16 or bf16.
  bool is_halved(NodeId id) const;
  double bytes(ValueId id, bool is_halved) const;
  /// Whether a node's output is its first input's own memory.
  bool is_view(NodeId id) const;
  /// Whether a node touches the elements of any tensor.
  bool has_work(NodeId id) const;

 private:
  void bind_inputs(int64_t samples);
  void put_in_order();

  const Graph& graph_;
  Precision precision_;
  std::vector<Phase> phases_;
  std::vector<NodeId> order_;
  std::vector<Facts> facts_;
};

}  // namespace actorflow
