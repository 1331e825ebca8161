#include "engine/tune/reasons.hpp"

#include <cmath>

#include "engine/check.hpp"
#include "engine/tune/round.hpp"

namespace actorflow {
namespace {

std::vector<NodeId> listed_nodes(const Tunables& tunables, const Mix& mix) {
  std::vector<NodeId> nodes = tunables.nodes();
  std::erase_if(nodes, [&](NodeId id) { return !tunables.has_weights(id) && mix[id] == Lowering::float32; });
  return nodes;
}

double microseconds(double nanoseconds) { return nanoseconds / 1000; }

std::string verdict(const Estimate& estimate, const Estimate& chosen, double price) {
  if (&estimate == &chosen) return "chosen";
  const auto time = static_cast<double>(estimate.time - chosen.time);
  const double error = price * (estimate.squared_error - chosen.squared_error);
  if (time + error <= 0)
    return "no worse in itself, but the conversions to and from its neighbours would cost more";
  return fmt::format("lost by {:.1f} us: {:+.1f} us for its time, {:+.1f} us for its error",
                     microseconds(time + error), microseconds(time), microseconds(error));
}

}  // namespace

std::vector<TuningReport::Entry> report_entries(const Graph& graph, const Tunables& tunables,
                                                const Estimates& estimates, const Mix& mix) {
  const double total = predicted_squared_error(mix, estimates);
  std::vector<TuningReport::Entry> entries;
  for (NodeId id : listed_nodes(tunables, mix)) {
    const double squared = squared_error_of(id, mix[id], estimates);
    entries.push_back({.name = graph.node(id).name,
                       .op = graph.node(id).op,
                       .dtype = dtype_of(mix[id]),
                       .block_size = block_size_of(mix[id]),
                       .error = std::sqrt(squared),
                       .share = total > 0 ? squared / total : 0});
  }
  return entries;
}

std::map<std::string, std::string> reasons_for(const Graph& graph, const Tunables& tunables,
                                               const Estimates& estimates, const Proposal& proposal,
                                               double tolerance) {
  std::map<std::string, std::string> reasons;
  for (NodeId id : listed_nodes(tunables, proposal.mix)) {
    const Estimate& chosen = estimates.at(proposal.mix[id])[id];
    std::string& text = reasons[graph.node(id).name];
    text = fmt::format(
        "tune chose {} for {}{}, at a tolerance of {}.\nEach 1% of the squared tolerance counted as {:.3g} "
        "us.\n",
        proposal.mix[id], tunables.has_weights(id) ? "" : "the inputs of ", graph.node(id), tolerance,
        microseconds(proposal.price * tolerance * tolerance / 100));
    for (const auto& [lowering, by_node] : estimates) {
      const Estimate& estimate = by_node[id];
      if (!estimate.is_offered) continue;
      text +=
          fmt::format("  {} {}, {:.1f} us, error {:.2g} alone\n      {}\n", &estimate == &chosen ? '*' : ' ',
                      lowering, microseconds(static_cast<double>(estimate.time)),
                      std::sqrt(estimate.squared_error), verdict(estimate, chosen, proposal.price));
    }
  }
  return reasons;
}

}  // namespace actorflow
