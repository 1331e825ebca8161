#include "engine/ops/backward.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/derivatives.hpp"
#include "engine/ops/inference.hpp"

namespace actorflow {

Backward::Backward(Graph& graph, NodeId id, std::vector<ValueId> gradients, std::vector<bool> wanted)
    : Composer(graph, "Gradients/" + graph.node(id).name, graph.node(id).name),
      id_(id),
      site_(graph.node(id), input_facts(graph, graph.node(id))),
      gradients_(std::move(gradients)),
      results_(wanted.size(), absent),
      wanted_(std::move(wanted)) {}

Symbol Backward::input(size_t port) {
  return symbol(site_.has_input(port) ? site_.node().inputs[port] : absent);
}

Symbol Backward::output(size_t port) {
  return symbol(site_.has_output(port) ? site_.node().outputs[port] : absent);
}

Symbol Backward::require_output(size_t port) {
  if (site_.has_output(port)) return output(port);
  Node node = site_.node();
  node.outputs.resize(std::max(node.outputs.size(), port + 1), absent);
  node.outputs[port] = graph().add_value(fmt::format("{}:{}", node.name, port));
  graph().replace_node(id_, std::move(node));
  // The facts about the other outputs stay, since their open sizes are already in use.
  graph().value(output(port).id).facts =
      infer_shapes(site_.node(), input_facts(graph(), site_.node())).output(port);
  return output(port);
}

Symbol Backward::gradient(size_t port) {
  if (has_gradient(port)) return symbol(gradients_[port]);
  return zeros_like(output(port));
}

void Backward::give(size_t port, Symbol gradient) {
  if (!wants(port)) return;
  wanted_[port] = false;
  results_[port] = gradient.id;
  const auto& dims = input(port).facts().dims;
  if (!gradient || !dims) return;
  const auto& given = gradient.facts().dims;
  check(gradient.dtype() == input(port).dtype() && (!given || may_equal(*given, *dims)),
        "its rule gives input {} a gradient of {}", port, gradient.facts());
  // A rule may lose track of an open size, which would cost every rule before it a check at run time.
  if (given != dims) results_[port] = reshape_like(gradient, input(port)).id;
}

void Backward::give_broadcast(size_t port, Symbol gradient) {
  if (wants(port)) give(port, sum_to(gradient, input(port)));
}

void Backward::give_nothing(size_t port) { give(port, {}); }

std::vector<ValueId> Backward::take_results() {
  const auto missed = std::ranges::find(wanted_, true);
  check<Unsupported>(missed == wanted_.end(), "the operator {} has no gradient for input {}", site_.node().op,
                     missed - wanted_.begin());
  return std::move(results_);
}

}  // namespace actorflow
