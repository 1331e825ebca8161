#include "engine/train/backward_pass.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/mesh/parameters.hpp"
#include "engine/ops/composer.hpp"
#include "engine/ops/differentiate.hpp"
#include "engine/ops/operator.hpp"
#include "engine/train/batch_norm.hpp"
#include "engine/train/fsdp.hpp"
#include "engine/train/recompute.hpp"

namespace actorflow {
namespace {

// The Send or the Receive nodes whose tensors have a gradient.
std::vector<const Node*> varying_links(const Graph& graph, Trait end) {
  std::vector<const Node*> links;
  for (NodeId id : graph.order()) {
    if (has_trait(graph.node(id), end) && graph.node(id).attributes.flag("varies"))
      links.push_back(&graph.node(id));
  }
  return links;
}

Attributes reversed(const Node& link, int64_t chunks) {
  Attributes attributes = link.attributes;
  Integers stages = attributes.integers("stages");
  std::ranges::reverse(stages);
  attributes.set("stages", std::move(stages));
  attributes.set("key", "Gradients/" + attributes.text("key"));
  attributes.set("pass", 2 * chunks - 1 - attributes.integer("pass"));
  return attributes;
}

std::vector<Seed> seeds_of(Graph& graph, const ParallelLayout& layout) {
  std::vector<Seed> seeds;
  if (layout.pipeline == 1 || graph.producer(graph.outputs()[0]) != nullptr)
    seeds.push_back({graph.outputs()[0], graph.add_input(step_inputs::seed, {DType::float32, Dims{}})});
  for (const Node* send : varying_links(graph, Trait::sends)) {
    Composer composer(graph, "Gradients/" + send->name, send->name);
    const Symbol sent = composer.symbol(send->inputs[0]);
    Attributes attributes = reversed(*send, layout.interleave);
    attributes.set("dtype", onnx_code(sent.dtype()));
    seeds.push_back({sent.id, composer.op("Receive", {composer.shape_of(sent)}, std::move(attributes)).id});
  }
  return seeds;
}

// One starts each pass but the first: forward through each of the stage's chunks, and then backward.
void add_turns(Graph& graph, int64_t chunks) {
  for (int64_t pass = 1; pass < 2 * chunks; ++pass) {
    graph.add_node({.name = pass == chunks ? "turn" : fmt::format("turn_{}", pass),
                    .op = "Turn",
                    .attributes = {{"pass", pass}},
                    .forward = pass > chunks ? "graph_output" : ""});
  }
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
  const ParallelLayout& layout = options.layout;
  const std::vector<Layer> repeated = layers_to_recompute(graph, layout);
  const std::vector<Layer> gathered = layout.fsdp ? find_layers(graph) : std::vector<Layer>();
  const std::vector<ValueId> parameters = trained_values(graph);
  const std::vector<const Node*> receives = varying_links(graph, Trait::receives);
  std::vector<ValueId> sources = parameters;
  for (const Node* receive : receives) sources.push_back(receive->outputs[0]);

  add_turns(graph, layout.interleave);
  const std::vector<ValueId> gradients = differentiate(graph, seeds_of(graph, layout), sources);
  for (size_t index = parameters.size(); const Node* receive : receives) {
    graph.add_node({.name = fmt::format("Gradients/{}/Send", receive->name),
                    .op = "Send",
                    .inputs = {or_zeros(graph, gradients[index], sources[index])},
                    .attributes = reversed(*receive, layout.interleave),
                    .forward = receive->name});
    ++index;
  }
  recompute(graph, repeated);

  std::vector<Move> moves;
  for (size_t index = 0; index < parameters.size(); ++index) {
    if (gradients[index] != absent || graph.producer(parameters[index])->attributes.has("stages"))
      moves.push_back({parameters[index], or_zeros(graph, gradients[index], parameters[index])});
  }
  std::ranges::stable_sort(moves, {}, [&](const Move& move) { return graph.value(move.by).producer; });
  if (layout.fsdp) shard_parameters(graph, gathered, layout);
  return moves;
}

}  // namespace actorflow
