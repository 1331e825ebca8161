#include "engine/graph/limits.hpp"

#include "engine/check.hpp"

namespace actorflow {
namespace {

// A subgraph that several nodes share is planned for each, and so counts for each.
void count_nodes(const Graph& graph, int nesting, int64_t& nodes) {
  nodes += graph.node_limit() - (graph.input_node() != absent) - (graph.output_node() != absent);
  check_limits(nodes, nesting);
  for (NodeId id = 0; id < graph.node_limit(); ++id) {
    if (const Subgraph& body = graph.node(id).body) count_nodes(*body, nesting + 1, nodes);
    for (const auto& [name, attribute] : graph.node(id).attributes) {
      if (const auto* inner = std::get_if<Subgraph>(&attribute)) count_nodes(**inner, nesting + 1, nodes);
    }
  }
}

}  // namespace

void check_limits(const Graph& graph) {
  int64_t nodes = 0;
  count_nodes(graph, 0, nodes);
}

void check_limits(int64_t nodes, int nesting) {
  check(nodes <= max_nodes, "the model is past the limit of {} nodes", max_nodes);
  check(nesting <= max_nesting, "the model's subgraphs or functions are nested past the limit of {}",
        max_nesting);
}

}  // namespace actorflow
