#include "engine/dump/replay.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/dump/comparison.hpp"
#include "engine/onnx/onnx.hpp"
#include "engine/ops/evaluation.hpp"
#include "engine/ops/rounding.hpp"
#include "engine/passes/passes.hpp"
#include "engine/passes/quantization.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

// The tuned kernels add up in another order than the portable ones.
constexpr double least_tolerance = 1e-3;

// A plan stores such a tensor rounded, under its own name.
bool is_only_rounded(const Graph& graph, const Value& value) {
  return value.uses.size() == 1 && rounding_of(graph.node(value.uses.begin()->node));
}

Texts names_of(const Graph& graph, const Value& value) {
  Texts names{value.name};
  names.insert(names.end(), value.aliases.begin(), value.aliases.end());
  const Node& producer = graph.node(value.producer);
  if (rounding_of(producer) && graph.producer(producer.inputs[0]) != nullptr &&
      is_only_rounded(graph, graph.value(producer.inputs[0])))
    std::ranges::copy(names_of(graph, graph.value(producer.inputs[0])), std::back_inserter(names));
  return names;
}

bool is_whole(const Entry& entry) {
  return entry.has_file() && !entry.record.is_sample && entry.record.scope.trips.empty();
}

// One pass through the model, in which each dumped tensor takes the place of the computed one.
class Walk {
 public:
  explicit Walk(const Graph& graph)
      : graph_(graph),
        values_(graph.value_limit()),
        readers_left_(graph.value_limit()),
        is_dumped_(graph.value_limit()),
        is_listed_(graph.node_limit()) {
    for (ValueId id = 0; id < graph.value_limit(); ++id) {
      const Value& value = graph.value(id);
      readers_left_[id] = value.uses.size();
      if (value.is_constant()) values_[id] = value.facts.value;
    }
  }

  void compute(const Node& node) {
    std::vector<Tensor> inputs;
    bool is_known = true;
    for (ValueId id : node.inputs) {
      inputs.push_back(id == absent ? Tensor() : values_[id]);
      is_known &= id == absent || values_[id];
      if (id != absent && --readers_left_[id] == 0) values_[id] = {};
    }
    if (!is_known || !is_repeatable(node)) return;
    try {
      const std::vector<Tensor> outputs = evaluate(node, inputs);
      for (size_t port = 0; port < outputs.size(); ++port) {
        if (node.outputs[port] != absent) values_[node.outputs[port]] = outputs[port];
      }
    } catch (const Error&) {
      return;  // The other model's tensors may not fit this one's node.
    }
  }

  std::optional<Departure> take(ValueId id, const Entry& dumped) {
    Entry theirs = dumped, ours = dumped;
    theirs.elements = dumped.load();
    ours.elements = std::exchange(values_[id], cast(theirs.elements, graph_.value(id).facts.dtype));
    is_dumped_[id] = true;
    if (!ours.elements) return std::nullopt;
    return Departure{compare(ours, theirs, Source::computed, 0.0, 0).error(), nodes_before(id)};
  }

 private:
  static bool is_repeatable(const Node& node) {
    if (node.body) return true;
    const Operator& op = operator_of(node);
    return op.kind != Kind::random && (op.kind != Kind::runtime || op.control);
  }

  // Back to the dumped tensors. A node that serves several, as a mask's does, goes with the first.
  Texts nodes_before(ValueId id) {
    std::vector<NodeId> found{graph_.value(id).producer};
    for (size_t next = 0; next < found.size(); ++next) {
      for (ValueId input : graph_.node(found[next]).inputs) {
        if (graph_.producer(input) == nullptr || is_dumped_[input]) continue;
        const NodeId earlier = graph_.value(input).producer;
        if (earlier != graph_.input_node() && !is_listed_[earlier]) found.push_back(earlier);
        is_listed_[earlier] = true;
      }
    }
    std::ranges::sort(found);
    Texts names;
    for (NodeId node : found) names.push_back(graph_.node(node).name);
    return names;
  }

  const Graph& graph_;
  std::vector<Tensor> values_;
  std::vector<size_t> readers_left_;
  std::vector<bool> is_dumped_, is_listed_;
};

}  // namespace

// These passes give a quantised model's tensors the names that they have in a plan, and fold no node away.
NodeReplay::NodeReplay(const std::filesystem::path& model) {
  check(std::filesystem::is_regular_file(model), "there is no file '{}'", model.string());
  graph_ = import_onnx_file(model);
  infer_shapes(graph_);
  remove_identities(graph_);
  pair_roundings(graph_, {});
  merge_duplicates(graph_);
  remove_dead_nodes(graph_);
}

std::map<ValueId, size_t> NodeReplay::find_pairs(std::span<const EntryPair> pairs) const {
  std::map<std::string, size_t> places;
  for (size_t place = 0; place < pairs.size(); ++place) {
    if (!is_whole(*pairs[place][0]) || !is_whole(*pairs[place][1])) continue;
    for (const Entry* entry : pairs[place]) {
      places[entry->record.port->tensor] = place;
      for (const std::string& alias : entry->record.port->aliases) places.emplace(alias, place);
    }
  }
  std::map<ValueId, size_t> found;
  for (ValueId id = 0; id < graph_.value_limit(); ++id) {
    const Value& value = graph_.value(id);
    if (value.is_constant() || (is_only_rounded(graph_, value) && value.producer != graph_.input_node()))
      continue;
    for (const std::string& name : names_of(graph_, value)) {
      const auto place = places.find(name);
      if (place == places.end()) continue;
      // The rounding of a model's input goes by that input's name too, but was dumped before it.
      const bool is_input = pairs[place->second][0]->record.port->source == Source::input;
      if (!is_input || value.producer == graph_.input_node()) found.emplace(id, place->second);
    }
  }
  return found;
}

std::vector<std::optional<Departure>> NodeReplay::follow(std::span<const EntryPair> pairs,
                                                         size_t side) const {
  const std::map<ValueId, size_t> places = find_pairs(pairs);
  std::vector<std::optional<Departure>> departures(pairs.size());
  Walk walk(graph_);
  for (NodeId id : graph_.order()) {
    walk.compute(graph_.node(id));
    for (ValueId output : graph_.node(id).outputs) {
      const auto place = places.find(output);
      if (place == places.end()) continue;
      auto departure = walk.take(output, *pairs[place->second][side]);
      if (!departures[place->second]) departures[place->second] = std::move(departure);
    }
  }
  return departures;
}

bool NodeReplay::reproduces(std::span<const EntryPair> pairs, size_t side) const {
  const auto departures = follow(pairs, side);
  for (size_t place = 0; place < pairs.size(); ++place) {
    const Entry& entry = *pairs[place][side];
    if (departures[place] &&
        departures[place]->error > std::max(least_tolerance, node_tolerance(entry, entry)))
      return false;
  }
  return std::ranges::any_of(departures, [](const auto& departure) { return departure.has_value(); });
}

}  // namespace actorflow
