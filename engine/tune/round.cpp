#include "engine/tune/round.hpp"

#include <algorithm>
#include <cmath>

namespace actorflow {
namespace {

// So that the penalties of a million nodes add up without overflow.
constexpr double max_penalty_ns = 1e12;

std::vector<Form> declared_forms(const Graph& graph, const std::vector<ValueId>& ports) {
  std::vector<Form> forms;
  forms.reserve(ports.size());
  for (ValueId id : ports) forms.push_back(id == absent ? Form{} : Form{graph.value(id).facts.dtype});
  return forms;
}

Form rounded_form(ValueId id, Lowering lowering, const Calibration& calibration) {
  if (lowering == Lowering::bfloat16) return {DType::bfloat16};
  return {.dtype = DType::uint8, .quantization = calibration.ranges.at(id)};
}

}  // namespace

PrecisionRound::PrecisionRound(const Graph& graph, const Tunables& tunables, const Estimates& estimates,
                               const Calibration& calibration)
    : bids_(graph.node_limit()) {
  for (NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    std::vector<Bid>& bids = bids_[id];
    for (const auto& [lowering, by_node] : estimates) {
      const Estimate& estimate = by_node[id];
      if (lowering != Lowering::float32 && !estimate.is_offered) continue;
      Candidate candidate{Provider::runtime, format_as(lowering), declared_forms(graph, node.inputs),
                          declared_forms(graph, node.outputs), estimate.time};
      for (Use use : estimate.reads_rounded ? tunables.rounded_inputs(id) : std::vector<Use>())
        candidate.inputs[use.port] = rounded_form(node.inputs[use.port], lowering, calibration);
      bids.push_back({lowering, std::move(candidate), estimate.squared_error});
    }
    if (node.outputs.empty() || !tunables.roundable().contains(node.outputs[0])) continue;
    // Writing a result rounded adds no error of its own: each reader has counted that already.
    for (const Bid& plain : std::vector(bids)) {
      for (const auto& [lowering, by_node] : estimates) {
        if (by_node[id].writes_rounded)
          bids.emplace_back(plain).candidate.outputs[0] =
              rounded_form(node.outputs[0], lowering, calibration);
      }
    }
  }
}

CandidateTable PrecisionRound::candidates(double price) const {
  CandidateTable table;
  for (const std::vector<Bid>& bids : bids_) {
    Candidates candidates;
    for (const Bid& bid : bids) {
      candidates.usable.emplace_back(bid.candidate).cost +=
          static_cast<Cost>(std::ceil(std::min(price * bid.squared_error, max_penalty_ns)));
    }
    table.push_back(std::make_shared<const Candidates>(std::move(candidates)));
  }
  return table;
}

Mix PrecisionRound::mix_of(const Choices& choices) const {
  Mix mix(bids_.size(), Lowering::float32);
  for (size_t id = 0; id < mix.size(); ++id) {
    if (!bids_[id].empty()) mix[id] = bids_[id][choices[id]].lowering;
  }
  return mix;
}

double predicted_squared_error(const Mix& mix, const Estimates& estimates) {
  double sum = 0;
  for (size_t id = 0; id < mix.size(); ++id)
    sum += squared_error_of(static_cast<NodeId>(id), mix[id], estimates);
  return sum;
}

}  // namespace actorflow
