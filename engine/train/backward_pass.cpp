#include "engine/train/backward_pass.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/mesh/parameters.hpp"
#include "engine/ops/composer.hpp"
#include "engine/train/batch_norm.hpp"
#include "engine/train/differentiate.hpp"
#include "engine/train/recompute.hpp"

namespace actorflow {
namespace {

const Node* find_link(const Graph& graph, std::string_view op) {
  for (NodeId id : graph.order()) {
    if (graph.node(id).op == op) return &graph.node(id);
  }
  return nullptr;
}

Attributes reversed(const Node& link) {
  Attributes attributes = link.attributes;
  Integers stages = attributes.integers("stages");
  std::ranges::reverse(stages);
  attributes.set("stages", std::move(stages));
  attributes.set("key", "Gradients/" + attributes.text("key"));
  return attributes;
}

std::vector<Seed> seeds_of(Graph& graph) {
  const Node* send = find_link(graph, "Send");
  if (send == nullptr)
    return {{graph.outputs()[0], graph.add_input(step_inputs::seed, {DType::float32, Dims{}})}};
  if (!send->attributes.flag("varies")) return {};
  Composer composer(graph, "Gradients/" + send->name, send->name);
  const Symbol sent = composer.symbol(send->inputs[0]);
  Attributes attributes = reversed(*send);
  attributes.set("dtype", onnx_code(sent.dtype()));
  return {{sent.id, composer.op("Receive", {composer.shape_of(sent)}, std::move(attributes)).id}};
}

// Another stage waits for it, so it must exist.
ValueId or_zeros(Graph& graph, ValueId gradient, ValueId of) {
  if (gradient != absent) return gradient;
  Composer composer(graph, "Gradients/" + graph.value(of).name, graph.producer(of)->name);
  const Symbol like = composer.symbol(of);
  return composer.op("Expand", {composer.scalar(0, like.dtype()), composer.shape_of(like)}).id;
}

}  // namespace

std::vector<Move> add_backward_pass(Graph& graph, const TrainOptions& options) {
  lower_batch_norms(graph, options);
  const std::vector<Layer> layers =
      options.layout.recompute ? layers_without_head(graph) : std::vector<Layer>();
  const std::vector<ValueId> parameters = trained_values(graph);
  std::vector<ValueId> sources = parameters;
  const Node* receive = find_link(graph, "Receive");
  if (receive != nullptr && receive->attributes.flag("varies")) sources.push_back(receive->outputs[0]);

  graph.add_node({.name = "turn", .op = "Turn"});
  const std::vector<ValueId> gradients = differentiate(graph, seeds_of(graph), sources);
  if (sources.size() > parameters.size()) {
    graph.add_node({.name = fmt::format("Gradients/{}/Send", receive->name),
                    .op = "Send",
                    .inputs = {or_zeros(graph, gradients.back(), sources.back())},
                    .attributes = reversed(*receive),
                    .forward = receive->name});
  }
  recompute(graph, layers);

  std::vector<Move> moves;
  for (size_t index = 0; index < parameters.size(); ++index) {
    if (gradients[index] != absent || graph.producer(parameters[index])->attributes.has("stages"))
      moves.push_back({parameters[index], or_zeros(graph, gradients[index], parameters[index])});
  }
  std::ranges::stable_sort(moves, {}, [&](const Move& move) { return graph.value(move.by).producer; });
  return moves;
}

}  // namespace actorflow
