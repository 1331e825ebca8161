#include "engine/train/stages.hpp"

#include <algorithm>
#include <limits>

#include "engine/check.hpp"
#include "engine/mesh/parameters.hpp"
#include "engine/ops/composer.hpp"
#include "engine/ops/differentiate.hpp"
#include "engine/ops/operator.hpp"
#include "engine/train/batch_totals.hpp"
#include "engine/train/forward_state.hpp"
#include "engine/train/layers.hpp"

namespace actorflow {
namespace {

// Where each stage ends. The least sum of squared loads is nearly always the least greatest load, and unlike
// that it also evens out the other stages.
std::vector<size_t> balanced_ends(const std::vector<Layer>& layers, size_t stages, bool is_even) {
  const size_t count = layers.size();
  std::vector<double> before{0};
  for (const Layer& layer : layers) before.push_back(before.back() + layer.work);
  // With the whole model's work added to each layer, their own only breaks ties.
  for (size_t end = 1; is_even && end <= count; ++end)
    before[end] += before.back() * static_cast<double>(end);
  std::vector<double> best(count + 1, std::numeric_limits<double>::infinity());
  best[0] = 0;
  std::vector starts(stages, std::vector<size_t>(count + 1));
  for (size_t stage = 0; stage < stages; ++stage) {
    for (size_t end = count; end > stage; --end) {
      best[end] = std::numeric_limits<double>::infinity();
      for (size_t start = stage; start < end; ++start) {
        const double load = before[end] - before[start];
        if (best[start] + load * load >= best[end]) continue;
        best[end] = best[start] + load * load;
        starts[stage][end] = start;
      }
    }
  }
  std::vector<size_t> ends(stages, count);
  for (size_t stage = stages - 1; stage > 0; --stage) ends[stage - 1] = starts[stage][ends[stage]];
  return ends;
}

// What all the stages' builders know.
struct Partition {
  const Graph& whole;
  std::vector<bool> varies;
  /// By node, the chunk that computes an activation. Other nodes are `absent`, and go wherever they are used.
  std::vector<int32_t> chunk_of;
  std::vector<int32_t> positions;
};

class StageBuilder {
 public:
  StageBuilder(const Partition& cut, int32_t stages) : cut_(cut), whole_(cut.whole), stages_(stages) {
    graph.name = whole_.name;
    if (const auto layers = whole_.metadata.find(layers_key); layers != whole_.metadata.end())
      graph.metadata.insert(*layers);
    for (ValueId input : whole_.inputs())
      copies_[input] = graph.add_input(whole_.value(input).name, whole_.value(input).facts);
  }

  void receive(int32_t chunk, ValueId id) {
    const Value& value = whole_.value(id);
    Attributes attributes = link(chunk - 1, id);
    attributes.set("pass", chunk / stages_);
    attributes.set("dtype", onnx_code(value.facts.dtype));
    Composer composer(graph, value.name);
    const Symbol shape = value.facts.has_fixed_shape()
                             ? composer.integers(value.facts.nominal_shape())
                             : composer.op("Shape", {composer.symbol(shape_input(id))}, {{"start", 1}});
    copies_.erase(id);  // It may have passed through an earlier chunk of this stage.
    graph.add_node({value.name + "/Receive", "Receive", {shape.id}, {copy_of(id)}, std::move(attributes)});
  }

  void copy(std::vector<NodeId> nodes) {
    std::erase_if(nodes, [&](NodeId id) { return !copied_.insert(id).second; });
    for (size_t next = 0; next < nodes.size(); ++next) {
      for (NodeId other : needed_by(nodes[next])) {
        if (cut_.chunk_of[other] == absent && other != whole_.input_node() && copied_.insert(other).second)
          nodes.push_back(other);
      }
    }
    std::ranges::sort(nodes, {}, [&](NodeId id) { return cut_.positions[id]; });
    for (NodeId id : nodes) copy_node(id);
  }

  void send(int32_t chunk, ValueId id) {
    Attributes attributes = link(chunk, id);
    attributes.set("pass", chunk / stages_);
    graph.add_node({whole_.value(id).name + "/Send", "Send", {copy_of(id)}, {}, std::move(attributes)});
  }

  void give_no_loss() {
    for (const std::string& name : whole_.output_names())
      graph.add_output(name, graph.add_constant(name, Tensor::scalar(0.0F)));
  }

  Graph graph;

 private:
  // Every stage that holds a parameter must also make the changes to it.
  std::vector<NodeId> needed_by(NodeId id) const {
    std::vector<NodeId> nodes = whole_.predecessors(id);
    if (!has_trait(whole_.node(id), Trait::parameter)) return nodes;
    for (Use use : whole_.value(whole_.node(id).outputs[0]).uses) {
      if (whole_.node(use.node).op == "Overwrite" && use.port == 0) nodes.push_back(use.node);
    }
    return nodes;
  }

  // From a chunk to the next. A tensor may go round the stages more than once, so the key counts the rounds.
  Attributes link(int64_t from, ValueId id) const {
    const std::string& name = whole_.value(id).name;
    return {{"group", "pipeline"},
            {"size", 2},
            {"stages", Integers{from % stages_, (from + 1) % stages_}},
            {"key", from < stages_ ? name : fmt::format("{}#{}", name, from / stages_)},
            {"varies", cut_.varies[id] ? 1 : 0}};
  }

  ValueId copy_of(ValueId id) {
    const auto [entry, is_new] = copies_.try_emplace(id);
    if (is_new) entry->second = graph.add_value(whole_.value(id).name, whole_.value(id).facts);
    return entry->second;
  }

  ValueId shape_input(ValueId id) {
    const Value& value = whole_.value(id);
    const std::string name = std::string(shape_input_prefix) + value.name;
    if (const ValueId found = graph.find_value(name); found != absent) return found;
    check<Unsupported>(value.facts.dims.has_value(),
                       "'{}' cannot pass between stages, since its rank is not known", value.name);
    Dims dims = *value.facts.dims;
    dims.insert(dims.begin(), 0);
    return graph.add_input(name, {DType::float32, std::move(dims)});
  }

  bool is_remote(ValueId id) const {
    return !copies_.contains(id) && whole_.producer(id) != nullptr &&
           cut_.chunk_of[whole_.value(id).producer] != absent;
  }

  void copy_node(NodeId id) {
    Node node = whole_.node(id);
    node.after.clear();
    if (id == whole_.output_node()) {
      for (size_t port = 0; port < node.inputs.size(); ++port)
        graph.add_output(whole_.output_names()[port], copy_of(node.inputs[port]));
      return;
    }
    for (ValueId& input : node.inputs)
      input = is_remote(input) ? read_remote_shape(node, input) : copy_of(input);
    for (ValueId& output : node.outputs) output = copy_of(output);
    graph.add_node(std::move(node));
  }

  ValueId read_remote_shape(Node& node, ValueId remote) {
    check<Unsupported>(node.op == "Shape", "{} needs '{}' from another stage", node,
                       whole_.value(remote).name);
    const ValueId input = shape_input(remote);
    const int64_t rank = std::ssize(*whole_.value(remote).facts.dims);
    for (const auto& [name, fallback] : {std::pair("start", int64_t{0}), {"end", rank}}) {
      const int64_t axis = node.attributes.integer(name, fallback);
      node.attributes.set(name, 1 + std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
    }
    return input;
  }

  const Partition& cut_;
  const Graph& whole_;
  int32_t stages_;
  std::set<NodeId> copied_;
  std::map<ValueId, ValueId> copies_{{absent, absent}};
};

// By chunk: the activations that it sends on, which are its own and earlier ones that a later chunk reads.
std::vector<std::vector<ValueId>> crossings(const Partition& cut, const std::vector<Layer>& layers,
                                            int32_t chunks) {
  std::vector<std::vector<ValueId>> sent(chunks);
  for (const Layer& layer : layers) {
    for (ValueId id : layer.results) {
      int32_t last = 0;
      for (Use use : cut.whole.value(id).uses)
        last = std::max(last, use.node == cut.whole.output_node() ? chunks - 1 : cut.chunk_of[use.node]);
      for (int32_t chunk = cut.chunk_of[cut.whole.value(id).producer]; chunk < last; ++chunk)
        sent[chunk].push_back(id);
    }
  }
  return sent;
}

void mark_shared_parameters(std::vector<Graph>& stages) {
  std::map<std::string, Integers> users;
  for (int64_t stage = 0; stage < std::ssize(stages); ++stage) {
    for (NodeId id : parameter_nodes(stages[stage])) users[stages[stage].node(id).name].push_back(stage);
  }
  for (const auto& [name, sharing] : users) {
    if (sharing.size() == 1) continue;
    for (int64_t stage : sharing) {
      Attributes& attributes = stages[stage].attributes(stages[stage].find_node(name));
      attributes.set("stages", sharing);
      attributes.set("is_copy", stage != sharing[0] ? 1 : 0);
    }
  }
}

}  // namespace

std::vector<Graph> cut_stages(Graph graph, const ParallelLayout& layout) {
  take_totals_as_inputs(graph);
  if (layout.pipeline == 1) return {std::move(graph)};
  const std::vector<Layer> layers = find_layers(graph);
  layout.validate(static_cast<int>(layers.size()));
  const int32_t chunks = layout.pipeline * layout.interleave;
  const std::vector<size_t> ends = balanced_ends(layers, chunks, graph.metadata.contains(even_stages_key));

  Partition cut{graph, varying_with(graph, trained_values(graph)), std::vector(graph.node_limit(), absent),
                std::vector(graph.node_limit(), 0)};
  for (int32_t position = 0; NodeId id : graph.order()) cut.positions[id] = position++;
  std::vector<std::vector<NodeId>> members(chunks);
  for (size_t layer = 0, stage = 0; layer < layers.size(); ++layer) {
    stage += layer == ends[stage] ? 1 : 0;
    for (NodeId id : layers[layer].nodes)
      cut.chunk_of[members[stage].emplace_back(id)] = static_cast<int32_t>(stage);
  }
  members.back().push_back(graph.output_node());
  std::ranges::copy(overwrite_nodes(graph), std::back_inserter(members.back()));

  const auto sent = crossings(cut, layers, chunks);
  std::vector<Graph> stages;
  for (int32_t stage = 0; stage < layout.pipeline; ++stage) {
    StageBuilder builder(cut, layout.pipeline);
    for (int32_t chunk = stage; chunk < chunks; chunk += layout.pipeline) {
      for (ValueId id : chunk > 0 ? sent[chunk - 1] : std::vector<ValueId>()) builder.receive(chunk, id);
      builder.copy(std::move(members[chunk]));
      for (ValueId id : sent[chunk]) builder.send(chunk, id);
    }
    if (stage + 1 < layout.pipeline) builder.give_no_loss();
    stages.push_back(std::move(builder.graph));
  }
  mark_shared_parameters(stages);
  return stages;
}

}  // namespace actorflow
