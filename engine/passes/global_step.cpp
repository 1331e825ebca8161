#include "engine/check.hpp"
#include "engine/kernels/variables.hpp"
#include "engine/passes/passes.hpp"
#include "engine/passes/rewriting.hpp"

namespace actorflow {

bool insert_global_step(Graph& graph, const PlanOptions& options) {
  if (options.is_offline() || graph.output_node() == absent) return false;
  const std::string name(global_step_name);
  const Tensor zero = Tensor::zeros(DType::uint64, {1});
  if (const NodeId id = graph.find_node(name); id != absent) {
    const Node& node = graph.node(id);
    check(node.op == "Variable" && format_as(node.attributes.tensor("value")) == format_as(zero),
          "{} has the name of the global step, which must be a Variable of {}", node, zero);
    return false;
  }
  const ValueId step = add_inferred(graph, name, "Variable", {}, {{"value", zero}});
  graph.add_control_edge(graph.value(step).producer, graph.output_node());
  return true;
}

}  // namespace actorflow
