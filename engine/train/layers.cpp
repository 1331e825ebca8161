#include "engine/train/layers.hpp"

#include <algorithm>

#include "engine/ops/operator.hpp"
#include "engine/plan/node_candidates.hpp"

namespace actorflow {
namespace {

// A running statistic's update is no part of the way to the loss.
bool passes_elements_on(const Node& node) {
  return operator_of(node).kind != Kind::reads_shape && operator_of(node).writes.empty();
}

bool is_matmul(const Node& node) {
  return has_trait(node, Trait::matmul) || has_trait(node, Trait::convolution);
}

std::vector<NodeId> activation_nodes(const Graph& graph) {
  enum Source : uint8_t { samples = 1, weights = 2 };
  std::vector<uint8_t> sources(graph.node_limit());
  std::vector<NodeId> nodes;
  for (NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    if (node.outputs.empty() || !passes_elements_on(node)) continue;
    if (id == graph.input_node()) sources[id] = samples;
    if (has_trait(node, Trait::parameter) || is_matmul(node)) sources[id] = weights;
    if (has_trait(node, Trait::receives)) sources[id] = samples | weights;
    for (NodeId earlier : graph.predecessors(id)) sources[id] |= sources[earlier];
    if (sources[id] == (samples | weights)) nodes.push_back(id);
  }
  return nodes;
}

// The nodes between two places where only one activation is alive.
struct Segment : Layer {
  bool has_matmul = false, has_attention = false, has_skip = false;
};

double work_of(const Graph& graph, NodeId id) {
  const Site site = site_of(graph, id);
  const auto& work = operator_of(site.node()).work;
  return work && site.output().dims ? work(site) : site.output().nominal_count();
}

std::vector<Segment> find_segments(const Graph& graph) {
  std::vector<Segment> segments(1);
  std::map<ValueId, int64_t> readers_left;
  for (NodeId id : activation_nodes(graph)) {
    const Node& node = graph.node(id);
    Segment& segment = segments.back();
    segment.nodes.push_back(id);
    segment.work += work_of(graph, id);
    segment.has_matmul |= is_matmul(node);
    segment.has_attention |= node.op == "Softmax" || node.op == "Attention";
    segment.has_skip |= readers_left.size() > 1;
    for (ValueId input : node.inputs) {
      if (const auto alive = readers_left.find(input); alive != readers_left.end() && --alive->second == 0)
        readers_left.erase(alive);
    }
    for (ValueId output : node.outputs) {
      if (output == absent) continue;
      const auto readers = std::ranges::count_if(
          graph.value(output).uses, [&](Use use) { return passes_elements_on(graph.node(use.node)); });
      if (readers > 0) readers_left[output] = readers;
    }
    if (readers_left.size() != 1) continue;
    segment.result = readers_left.begin()->first;
    segments.emplace_back();
  }
  return segments;
}

bool is_residual(const Segment& segment) { return segment.has_matmul && segment.has_skip; }

std::vector<Layer> join_into_layers(const std::vector<Segment>& segments) {
  const bool has_residuals = std::ranges::count_if(segments, is_residual) > 1;
  std::vector<Layer> layers(1);
  bool has_block = false, ends_in_attention = false;
  for (const Segment& segment : segments) {
    if (has_residuals ? is_residual(segment) : segment.has_matmul) {
      if (has_block && (!ends_in_attention || segment.has_attention)) layers.emplace_back();
      has_block = true;
      ends_in_attention = segment.has_attention;
    }
    Layer& layer = layers.back();
    layer.nodes.insert(layer.nodes.end(), segment.nodes.begin(), segment.nodes.end());
    layer.work += segment.work;
    layer.result = segment.result;
  }
  return layers;
}

}  // namespace

std::vector<Layer> find_layers(const Graph& graph) {
  std::vector<Layer> layers = join_into_layers(find_segments(graph));
  layers.back().result = absent;
  return layers;
}

std::vector<Layer> layers_without_head(const Graph& graph) {
  std::vector<Segment> segments = find_segments(graph);
  const auto head = std::find_if(segments.rbegin(), segments.rend(), is_residual).base();
  if (head != segments.begin()) segments.erase(head, segments.end());
  return join_into_layers(segments);
}

}  // namespace actorflow
