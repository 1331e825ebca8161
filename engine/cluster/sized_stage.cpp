#include "engine/cluster/sized_stage.hpp"

#include <algorithm>

#include "engine/kernels/precision.hpp"
#include "engine/ops/inference.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {

SizedStage::SizedStage(const Graph& graph, int64_t samples, Precision precision)
    : graph_(graph), precision_(precision), phases_(phases_of(graph)), order_(graph.order()) {
  bind_inputs(samples);
  put_in_order();
}

void SizedStage::bind_inputs(int64_t samples) {
  const int64_t planned = graph_.value(graph_.inputs()[0]).facts.nominal_shape().at(0);
  std::vector<Facts> inputs;
  inputs.reserve(graph_.inputs().size());
  std::vector<const Facts*> pointers;
  for (ValueId id : graph_.inputs()) {
    Facts& input = inputs.emplace_back(graph_.value(id).facts);
    for (Dim& dim : input.dims.value()) dim = dim.is_fixed() ? dim : dim.size() * samples / planned;
    pointers.push_back(&input);
  }
  facts_ = infer(graph_, pointers);
}

void SizedStage::put_in_order() {
  std::vector<int32_t> due(graph_.node_limit());
  for (int32_t position = 0; NodeId id : order_) {
    due[id] = position++;
    const Node& node = graph_.node(id);
    if (phases_[id] != Phase::update && !has_trait(node, Trait::accumulates) &&
        !has_trait(node, Trait::sends))
      continue;
    due[id] = 0;
    for (NodeId earlier : graph_.predecessors(id)) {
      if (phases_[earlier] != Phase::forward || phases_[id] == Phase::forward)
        due[id] = std::max(due[id], due[earlier]);
    }
  }
  std::ranges::stable_sort(order_, {}, [&](NodeId id) { return std::pair(phases_[id], due[id]); });
}

Site SizedStage::site(NodeId id) const {
  const Node& node = graph_.node(id);
  return infer_shapes(node, input_facts(graph_, node, facts_));
}

const Facts& SizedStage::facts(ValueId id) const {
  return graph_.value(id).is_constant() ? graph_.value(id).facts : facts_[id];
}

// The optimiser and the sums that it takes stay float32, but gradients travel as fp16 or bf16.
bool SizedStage::is_halved(NodeId id) const {
  const Node& node = graph_.node(id);
  if (const auto pin = pinned_dtype(node)) return pin == DType::float16;
  if (precision_ == Precision::keep) return false;
  if (node.body) return phases_[id] != Phase::update;
  const Kind kind = operator_of(node).kind;
  return kind == Kind::collective || (kind != Kind::runtime && phases_[id] != Phase::update);
}

double SizedStage::bytes(ValueId id, bool is_halved) const {
  if (id == absent) return 0;
  const DType dtype = is_halved && facts(id).dtype == DType::float32 ? DType::float16 : facts(id).dtype;
  return facts(id).nominal_count() * static_cast<double>(size_of(dtype));
}

bool SizedStage::is_view(NodeId id) const {
  return !graph_.node(id).body && operator_of(graph_.node(id)).kind == Kind::view;
}

bool SizedStage::has_work(NodeId id) const {
  const Node& node = graph_.node(id);
  if (node.inputs.empty() || id == graph_.output_node() || has_trait(node, Trait::receives) || is_view(id))
    return false;
  return node.outputs.empty() || node.outputs[0] == absent || !facts(node.outputs[0]).value;
}

}  // namespace actorflow
