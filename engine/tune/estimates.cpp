#include "engine/tune/estimates.hpp"

#include <algorithm>

#include "engine/ops/operator.hpp"
#include "engine/plan/node_candidates.hpp"

namespace actorflow {
namespace {

// The nodes of the float model that a planned node computes.
void collect_members(const Node& planned, const Graph& graph, std::set<NodeId>& members) {
  if (planned.op == "Input" || planned.op == "Output") return;
  if (const NodeId id = graph.find_node(planned.name); id != absent) members.insert(id);
  if (!planned.body) return;
  for (NodeId id : planned.body->order()) collect_members(planned.body->node(id), graph, members);
}

// A fused kernel's time goes to its nodes with weights, by their work. With none, its members share alike.
std::map<NodeId, double> shares_of(const std::set<NodeId>& members, const Graph& graph,
                                   const Tunables& tunables) {
  const bool has_weights = std::ranges::any_of(members, [&](NodeId id) { return tunables.has_weights(id); });
  std::map<NodeId, double> shares;
  double total = 0;
  for (NodeId id : members) {
    if (has_weights && !tunables.has_weights(id)) continue;
    const Site site = site_of(graph, id);
    const bool knows_work = has_weights && site.input(0).dims && site.output().dims;
    total += shares[id] = 1 + (knows_work ? operator_of(site.node()).work(site) : 0);
  }
  for (auto& [id, share] : shares) share /= total;
  return shares;
}

}  // namespace

std::vector<Estimate> estimates_in(const Plan& plan, Lowering lowering, const Graph& graph,
                                   const Tunables& tunables) {
  const auto is_rounded = [&](const Form& form) {
    return rounds_inputs(lowering) &&
           form.dtype == (lowering == Lowering::int8 ? DType::uint8 : DType::bfloat16);
  };
  std::vector<Estimate> estimates(graph.node_limit());
  for (NodeId planned : plan.graph.order()) {
    std::set<NodeId> members;
    collect_members(plan.graph.node(planned), graph, members);
    const Candidate& kernel = plan.kernel(planned);
    for (const auto& [id, share] : shares_of(members, graph, tunables))
      estimates[id].time += static_cast<Cost>(share * static_cast<double>(kernel.cost));
    for (NodeId id : members) {
      estimates[id].reads_rounded |= tunables.has_weights(id)
                                         ? !kernel.inputs.empty() && is_rounded(kernel.inputs[0])
                                         : std::ranges::any_of(kernel.inputs, is_rounded);
      estimates[id].writes_rounded |= std::ranges::any_of(kernel.outputs, is_rounded);
    }
  }
  for (NodeId id : tunables.nodes())
    estimates[id].is_offered =
        tunables.allows(id, lowering) && (tunables.has_weights(id) || estimates[id].reads_rounded);
  return estimates;
}

bool is_ever_faster(const std::vector<Estimate>& lowered, const std::vector<Estimate>& floats,
                    const Tunables& tunables) {
  return std::ranges::any_of(tunables.nodes(), [&](NodeId id) {
    return tunables.has_weights(id) && lowered[id].is_offered && lowered[id].time < floats[id].time;
  });
}

}  // namespace actorflow
