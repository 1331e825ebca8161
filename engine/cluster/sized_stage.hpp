#pragma once

#include "engine/cluster/attention_work.hpp"
#include "engine/cluster/stack.hpp"
#include "engine/kernels/precision.hpp"
#include "engine/plan/phases.hpp"

namespace actorflow {

/// A stage's graph at the sizes of one micro-batch, in the order in which one device takes its nodes.
class SizedStage {
 public:
  /// The graph's open sizes must all be in proportion to its batch. It must outlive this.
  SizedStage(const Graph& graph, int64_t samples, Precision precision, const Stack::Methods& methods);
  SizedStage(const SizedStage&) = delete;

  const Graph& graph() const { return graph_; }
  const Stack::Methods& methods() const { return methods_; }
  /// The planner's, pass by pass. Collectives, sums over micro-batches and the update come as early as the
  /// plan's edges let them, as they do when each node is an actor.
  const std::vector<NodeId>& order() const { return order_; }
  Phase phase(NodeId id) const { return phases_[id]; }
  /// A stage goes forward through each of its chunks, and then backward. The update counts as one pass more.
  int32_t passes() const { return passes_; }
  int32_t pass(NodeId id) const { return nodes_[id].pass; }

  const Site& site(NodeId id) const { return *nodes_[id].site; }
  const Facts& facts(ValueId id) const { return facts_[id]; }
  const std::optional<AttentionWork>& attention(NodeId id) const { return nodes_[id].attention; }

  /// The dtype in which a tensor is stored, and in which a node reads it.
  DType dtype(ValueId id) const { return dtypes_[id]; }
  DType dtype(Use use) const;
  double bytes(ValueId id, DType dtype) const;
  double bytes(ValueId id) const { return id == absent ? 0 : bytes(id, dtype(id)); }

  /// Whether a node's output is its first input's own memory.
  bool is_view(NodeId id) const { return nodes_[id].is_view; }
  /// Whether a node touches the elements of any tensor.
  bool has_work(NodeId id) const;
  /// Whether a tensor only serves a causal mask, which fused attention never builds.
  bool is_implied(ValueId id) const { return is_implied_[id]; }

 private:
  struct SizedNode {
    std::optional<Site> site;
    PortDTypes wanted;
    int32_t pass = 0;
    bool is_view = false;
    std::optional<AttentionWork> attention;
  };

  void bind_inputs(int64_t samples);
  void size_node(NodeId id);
  DType half_from(HalfPrecision least, DType declared) const;
  DType stored_dtype(NodeId id, size_t port) const;
  void find_attention();
  void find_views();
  void find_passes();
  void put_in_order();

  const Graph& graph_;
  Precision precision_;
  Stack::Methods methods_;
  int32_t passes_ = 0;
  std::vector<Phase> phases_;
  std::vector<NodeId> order_;
  std::vector<SizedNode> nodes_;
  // By value.
  std::vector<Facts> facts_;
  std::vector<DType> dtypes_;
  std::vector<bool> is_implied_;
};

}  // namespace actorflow
