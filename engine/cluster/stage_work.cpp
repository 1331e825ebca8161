#include "engine/cluster/stage_work.hpp"

#include <algorithm>
#include <ranges>

#include "engine/cluster/sized_stage.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

// By a recomputed node, the forward nodes after it that the plan does not repeat, up to a tensor that the
// backward pass reads.
std::map<NodeId, std::vector<NodeId>> layer_ends(const SizedStage& stage) {
  const Graph& graph = stage.graph();
  const auto is_kept = [&](ValueId id) {
    return std::ranges::any_of(graph.value(id).uses, [&](Use use) {
      return stage.phase(use.node) != Phase::forward && stage.has_work(use.node);
    });
  };
  std::map<NodeId, std::vector<NodeId>> ends;
  // By value: the place in the order of the last repeated node before it, and the node that repeats that.
  std::vector<std::pair<size_t, NodeId>> origins(graph.value_limit(), {0, absent});
  for (size_t place = 0; stage.pass(stage.order()[place]) < stage.passes() / 2; ++place) {
    const NodeId id = stage.order()[place];
    const Node& node = graph.node(id);
    if (node.outputs.empty() || (!stage.has_work(id) && !stage.is_view(id))) continue;
    std::pair origin{place, graph.find_node(recomputed_name(node))};
    if (origin.second == absent) {
      origin.first = 0;
      for (ValueId input : node.inputs) origin = input == absent ? origin : std::max(origin, origins[input]);
      if (origin.second != absent) ends[origin.second].push_back(id);
    }
    for (ValueId output : node.outputs) {
      if (output != absent && !is_kept(output)) origins[output] = origin;
    }
  }
  return ends;
}

class StageWriter {
 public:
  explicit StageWriter(const SizedStage& stage)
      : stage_(stage), graph_(stage.graph()), writers_(graph_.value_limit(), absent) {}

  StageWork write(const std::map<NodeId, std::vector<NodeId>>& repeated_after) && {
    find_head();
    for (NodeId id : stage_.order()) {
      work_.pass_starts.resize(stage_.pass(id) + 1, static_cast<int32_t>(work_.nodes.size()));
      add(id);
      if (const auto repeated = repeated_after.find(id); repeated != repeated_after.end()) {
        for (NodeId forward : repeated->second) {
          if (add(forward)) work_.nodes.back().name = recomputed_name(graph_.node(forward));
        }
      }
    }
    total_gradient_collectives();
    work_.memory = memory_of(stage_);
    return std::move(work_);
  }

 private:
  // The last matmul of the last stage.
  void find_head() {
    for (NodeId id : stage_.order()) {
      if (stage_.pass(id) + 1 != stage_.passes() / 2) continue;
      const Node& node = graph_.node(id);
      if (has_trait(node, Trait::matmul)) head_ = node.name;
      if (has_trait(node, Trait::sends)) return head_.clear();
    }
  }

  bool add(NodeId id) {
    const Node& node = graph_.node(id);
    if (stage_.is_view(id)) writers_[node.outputs[0]] = writers_[node.inputs[0]];
    if (!stage_.has_work(id)) return false;
    NodeWork own = work_of(stage_, id);
    own.suits_fp8 &= own.is_half && (head_.empty() || (node.name != head_ && node.forward != head_));
    for (ValueId input : node.inputs) {
      if (input != absent && writers_[input] != absent) own.needs.push_back(writers_[input]);
    }
    own.is_aside = has_trait(node, Trait::accumulates) && std::ranges::any_of(own.needs, [&](int32_t need) {
                     return work_.nodes[need].communication.has_value();
                   });
    for (ValueId output : node.outputs) {
      if (output != absent) writers_[output] = static_cast<int32_t>(work_.nodes.size());
    }
    work_.nodes.push_back(std::move(own));
    return true;
  }

  void total_gradient_collectives() {
    auto collectives = work_.nodes | std::views::filter([](const NodeWork& node) {
                         return node.communication && node.communication->is_of_gradients;
                       });
    std::map<std::pair<CollectiveKind, Group>, double> totals;
    for (const NodeWork& node : collectives)
      totals[{node.communication->kind, node.communication->group}] += node.bytes;
    for (NodeWork& node : collectives)
      node.communication->bytes_of_all = totals[{node.communication->kind, node.communication->group}];
  }

  const SizedStage& stage_;
  const Graph& graph_;
  StageWork work_;
  // By value, the place of the node that wrote it.
  std::vector<int32_t> writers_;
  std::string head_;
};

}  // namespace

StageWork work_of(const SizedStage& stage, bool repeats_layer_ends) {
  return StageWriter(stage).write(repeats_layer_ends ? layer_ends(stage)
                                                     : std::map<NodeId, std::vector<NodeId>>());
}

}  // namespace actorflow
