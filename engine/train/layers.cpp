#include "engine/train/layers.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/operator.hpp"
#include "engine/plan/node_candidates.hpp"
#include "engine/train/model.hpp"

namespace actorflow {
namespace {

// A running statistic's update is no part of the way to the loss.
bool passes_elements_on(const Node& node) {
  return operator_of(node).kind != Kind::reads_shape && operator_of(node).writes.empty();
}

bool is_matmul(const Node& node) {
  return has_trait(node, Trait::matmul) || has_trait(node, Trait::convolution);
}

// Frozen weights are constants, so a matmul stands for them. One that sums nothing applies no weights: it
// makes a table, as that of rotary angles from positions, which every layer may read.
bool applies_weights(const Graph& graph, const Node& node) {
  if (node.op != "MatMul") return is_matmul(node);
  const auto& dims = graph.value(node.inputs[0]).facts.dims;
  return !dims || dims->back() != 1;
}

std::vector<NodeId> activation_nodes(const Graph& graph) {
  enum Source : uint8_t { samples = 1, weights = 2 };
  std::vector<uint8_t> sources(graph.node_limit());
  std::vector<NodeId> nodes;
  for (NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    if (node.outputs.empty() || !passes_elements_on(node)) continue;
    if (id == graph.input_node()) sources[id] = samples;
    if (has_trait(node, Trait::parameter) || applies_weights(graph, node)) sources[id] = weights;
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
    segment.has_attention |= node.op == "Softmax" || node.op.ends_with("Attention");
    segment.has_skip |= readers_left.size() > 1;
    // What is sent on does not stay alive into the stage's next chunk.
    const auto is_read = [&](Use use) {
      return passes_elements_on(graph.node(use.node)) && !has_trait(graph.node(use.node), Trait::sends);
    };
    for (ValueId input : node.inputs) {
      if (const auto alive = readers_left.find(input); alive != readers_left.end() && --alive->second == 0)
        readers_left.erase(alive);
    }
    for (ValueId output : node.outputs) {
      if (output == absent) continue;
      const auto readers = std::ranges::count_if(graph.value(output).uses, is_read);
      if (readers > 0) readers_left[output] = readers;
    }
    if (readers_left.size() <= 1) segments.emplace_back();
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
  }
  return layers;
}

// The outermost of a node's modules that is a layer. Empty if none is.
std::string layer_module(const Graph& graph, const Node& node) {
  const auto pattern = graph.metadata.find(layers_key);
  for (size_t start = 0; start < node.module.size();) {
    const size_t end = std::min(node.module.find('.', start), node.module.size());
    std::string path = node.module.substr(0, end);
    const bool is_numbered = path.find_first_not_of("0123456789", start) == std::string::npos;
    if (pattern == graph.metadata.end() ? is_numbered : matches(path, pattern->second)) return path;
    start = end + 1;
  }
  return {};
}

// A module with no matmul, such as an activation function, joins the layer before it.
std::vector<Layer> layers_by_module(const Graph& graph, bool with_head) {
  std::vector<NodeId> nodes = activation_nodes(graph);
  while (!with_head && !nodes.empty() && layer_module(graph, graph.node(nodes.back())).empty())
    nodes.pop_back();
  std::vector<Layer> layers(1);
  Layer next;
  const auto take_next = [&] {
    std::ranges::copy(next.nodes, std::back_inserter(layers.back().nodes));
    layers.back().work += std::exchange(next, {}).work;
  };
  std::string latest, owner;
  for (NodeId id : nodes) {
    if (std::string module = layer_module(graph, graph.node(id)); !module.empty() && module != latest) {
      take_next();
      latest = std::move(module);
    }
    next.nodes.push_back(id);
    next.work += work_of(graph, id);
    if (!is_matmul(graph.node(id)) || latest == owner) continue;
    if (!std::exchange(owner, latest).empty()) layers.emplace_back();
  }
  take_next();
  return layers;
}

bool goes_by_modules(const Graph& graph, const std::vector<Segment>& segments) {
  return graph.metadata.contains(layers_key) ||
         layers_by_module(graph, true).size() > join_into_layers(segments).size();
}

std::vector<Layer> with_results(const Graph& graph, std::vector<Layer> layers) {
  for (Layer& layer : layers) {
    const std::set<NodeId> members(layer.nodes.begin(), layer.nodes.end());
    const auto is_outside = [&](Use use) {
      return !members.contains(use.node) && passes_elements_on(graph.node(use.node));
    };
    for (NodeId id : layer.nodes) {
      for (ValueId output : graph.node(id).outputs) {
        if (output != absent && std::ranges::any_of(graph.value(output).uses, is_outside))
          layer.results.push_back(output);
      }
    }
  }
  return layers;
}

}  // namespace

void name_layers(Graph& graph, const std::string& pattern) {
  graph.metadata[layers_key] = pattern;
  std::string example;
  for (NodeId id : graph.order()) {
    if (!layer_module(graph, graph.node(id)).empty()) return;
    if (is_matmul(graph.node(id)) && example.empty()) example = graph.node(id).module;
  }
  check(!example.empty(), "the layers cannot be named, since the file has no paths of modules");
  fail("'{}' matches none of the model's modules, which have paths such as '{}'", pattern, example);
}

std::vector<Layer> find_layers(const Graph& graph) {
  const std::vector<Segment> segments = find_segments(graph);
  return with_results(
      graph, goes_by_modules(graph, segments) ? layers_by_module(graph, true) : join_into_layers(segments));
}

std::vector<Layer> layers_without_head(const Graph& graph) {
  std::vector<Segment> segments = find_segments(graph);
  if (goes_by_modules(graph, segments)) return with_results(graph, layers_by_module(graph, false));
  const auto head = std::find_if(segments.rbegin(), segments.rend(), is_residual).base();
  if (head != segments.begin()) segments.erase(head, segments.end());
  return with_results(graph, join_into_layers(segments));
}

}  // namespace actorflow
