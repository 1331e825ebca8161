#include <algorithm>

#include "engine/ops/inference.hpp"
#include "engine/ops/window.hpp"
#include "engine/passes/grouping.hpp"
#include "engine/passes/passes.hpp"
#include "engine/passes/rewriting.hpp"

namespace actorflow {
namespace {

// Anything smaller stays in the cores' own caches between nodes anyway.
constexpr double min_elements = 256 << 10;

// The weights' shape, if a node is a two-axis convolution that may join a chain. It may have an epilogue
// already.
std::optional<Shape> weights_of(const Graph& graph, NodeId id) {
  if (id == absent || !is_one_of(graph.node(id), {"Conv", "QuantizedConv"}) ||
      graph.value(graph.node(id).inputs[0]).facts.dtype == DType::uint8 || graph.has_control_edges(id) ||
      graph.node(id).attributes.has("fix_precision"))
    return std::nullopt;
  const Facts &input = graph.value(graph.node(id).inputs[0]).facts,
              &weights = graph.value(graph.node(id).inputs[1]).facts;
  return input.has_rank(4) && weights.is_constant() ? std::optional(weights.value.shape()) : std::nullopt;
}

bool is_pointwise(const Graph& graph, NodeId id) {
  if (!weights_of(graph, id) || graph.node(id).attributes.integer("group", 1) != 1) return false;
  const Window window = convolution_window(Site(graph.node(id), input_facts(graph, graph.node(id))));
  return window.kernel == Shape{1, 1} && window.strides == Shape{1, 1} && window.pads_begin == Shape{0, 0} &&
         window.pads_end == Shape{0, 0};
}

bool is_depthwise(const Graph& graph, NodeId id) {
  const auto weights = weights_of(graph, id);
  return weights && (*weights)[1] == 1 && (*weights)[0] > 1 &&
         graph.node(id).attributes.integer("group", 1) == (*weights)[0];
}

// The convolution that alone takes a node's result, as its image.
NodeId follower(const Graph& graph, NodeId id) {
  const auto& uses = graph.value(graph.node(id).outputs[0]).uses;
  return uses.size() == 1 && uses.begin()->port == 0 && !graph.node(id).attributes.has("residual")
             ? uses.begin()->node
             : absent;
}

}  // namespace

bool fuse_conv_chains(Graph& graph) {
  bool changed = false;
  for (NodeId id : graph.order()) {
    if (!is_depthwise(graph, id)) continue;
    const Value& image = graph.value(graph.node(id).inputs[0]);
    if (image.facts.nominal_count() < min_elements) continue;
    std::vector members{id};
    if (is_pointwise(graph, image.producer) && follower(graph, image.producer) == id)
      members.insert(members.begin(), image.producer);
    if (is_pointwise(graph, follower(graph, id))) members.push_back(follower(graph, id));
    if (members.size() == 1) continue;
    fuse(graph, members, {graph.node(id).name, "ConvChain", {graph.node(members[0]).inputs[0]}});
    changed = true;
  }
  return changed;
}

}  // namespace actorflow
