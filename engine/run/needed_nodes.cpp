#include "engine/run/needed_nodes.hpp"

#include <algorithm>
#include <ranges>

#include "engine/ops/operator.hpp"

namespace actorflow {

std::vector<bool> needed_nodes(const Plan& plan, const Binding& binding, std::span<const size_t> ports) {
  const Graph& graph = plan.graph;
  std::vector<bool> is_needed(graph.node_limit());
  // A tensor that follows from shapes alone is there before the run, whatever it was computed from.
  const auto need = [&](ValueId id) {
    if (graph.producer(id) != nullptr && !binding.places[id].known)
      is_needed[graph.value(id).producer] = true;
  };
  for (size_t port : ports) need(graph.outputs()[port]);
  for (NodeId id : plan.order | std::views::reverse) {
    if (id == graph.output_node()) continue;
    const Node& node = graph.node(id);
    if (!is_needed[id] && plan.kernel(id).provider == Provider::runtime)
      is_needed[id] = has_trait(node, Trait::assigns_variable);
    if (is_needed[id]) std::ranges::for_each(node.inputs, need);
  }
  return is_needed;
}

}  // namespace actorflow
