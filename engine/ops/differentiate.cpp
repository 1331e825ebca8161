#include "engine/ops/differentiate.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "engine/check.hpp"
#include "engine/ops/backward.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

// In front of a tensor's name, this is the key of its gradient's name in the graph's metadata.
const std::string gradient_key = "actorflow.gradient.";

class ReverseWalk {
 public:
  ReverseWalk(Graph& graph, std::span<const ValueId> sources)
      : graph_(graph), varies_(varying_with(graph, sources)), gradients_(graph.value_limit(), absent) {}

  ValueId gradient(ValueId id) const {
    return id == absent || id >= std::ssize(gradients_) ? absent : gradients_[id];
  }

  void add(ValueId id, ValueId part) {
    if (part == absent) return;
    if (gradients_[id] != absent) {
      Composer composer(graph_, "Gradients/" + graph_.value(id).name, graph_.producer(id)->name);
      part = (composer.symbol(gradients_[id]) + composer.symbol(part)).id;
    }
    gradients_[id] = part;
  }

  void visit(NodeId id) {
    const Node& node = graph_.node(id);
    std::vector<ValueId> arrived;
    std::vector<bool> wanted;
    arrived.reserve(node.outputs.size());
    wanted.reserve(node.inputs.size());
    for (ValueId output : node.outputs) arrived.push_back(gradient(output));
    for (ValueId input : node.inputs) wanted.push_back(input != absent && varies_[input]);
    if (std::ranges::count(arrived, absent) == std::ssize(arrived) ||
        std::ranges::none_of(wanted, std::identity{}))
      return;
    const auto& rule = operator_of(node).gradient;
    if (!rule) {
      refusals_.emplace(node.op, fmt::format("{}: the operator {} has no gradient", node, node.op));
      // So that the walk goes on, and one error lists them all.
      for (size_t port = 0; port < wanted.size(); ++port)
        add(node.inputs[port], wanted[port] ? node.inputs[port] : absent);
      return;
    }
    const NodeId first_added = graph_.node_limit();
    Backward backward(graph_, id, std::move(arrived), std::move(wanted));
    const auto results = in_context(
        [&] { return "differentiating " + backward.site().describe(); },
        [&] {
          try {
            rule(backward);
          } catch (const Site::NotYetKnown&) {
            fail<Unsupported>("its gradient needs a rank or a value that is only known during a run");
          }
          return backward.take_results();
        });
    for (size_t port = 0; port < results.size(); ++port) add(node.inputs[port], results[port]);
    // What is too large for fp16 on the way forward is so on the way back.
    if (const Attribute* pin = node.attributes.find("fix_precision")) {
      for (NodeId added = first_added; added < graph_.node_limit(); ++added)
        graph_.attributes(added).set("fix_precision", *pin);
    }
  }

  /// No gradient enters an integer, so the walk itself never arrives at a quantisation, and the weights
  /// before one would silently stay as they are.
  void refuse_quantization(std::span<const NodeId> order, std::span<const Seed> seeds) {
    std::set<ValueId> reached;
    for (const Seed& seed : seeds) reached.insert(seed.value);
    const auto carries_numbers = [&](ValueId id) {
      const DType dtype = reached.contains(id) ? graph_.value(id).facts.dtype : DType::boolean;
      return dtype != DType::boolean && dtype != DType::int64;
    };
    for (NodeId id : order | std::views::reverse) {
      const Node& node = graph_.node(id);
      if (node.op == "StopGradient" || std::ranges::none_of(node.outputs, carries_numbers)) continue;
      std::ranges::copy_if(node.inputs, std::inserter(reached, reached.end()),
                           [](ValueId input) { return input != absent; });
      if ((node.op == "QuantizeLinear" || node.op == "DynamicQuantizeLinear") && varies_[node.inputs[0]]) {
        refusals_.emplace(node.op,
                          fmt::format("{}: the operator {} has no gradient; train the float model, or "
                                      "freeze the weights before it",
                                      node, node.op));
      }
    }
  }

  void note_names() const {
    for (ValueId id = 0; id < std::ssize(gradients_); ++id) {
      if (gradients_[id] != absent)
        graph_.metadata[gradient_key + graph_.value(id).name] = graph_.value(gradients_[id]).name;
    }
  }

  void raise_refusals() const {
    check<Unsupported>(refusals_.empty(), "{}", fmt::join(refusals_ | std::views::values, "\n"));
  }

 private:
  Graph& graph_;
  std::vector<bool> varies_;
  std::vector<ValueId> gradients_;
  std::map<std::string, std::string> refusals_;
};

}  // namespace

std::map<std::string, Texts> gradient_names(const Graph& graph) {
  std::map<std::string, Texts> names;
  for (const auto& [key, gradient] : graph.metadata) {
    if (key.starts_with(gradient_key)) names[gradient].push_back(key.substr(gradient_key.size()));
  }
  return names;
}

std::vector<bool> varying_with(const Graph& graph, std::span<const ValueId> sources) {
  std::vector<bool> varies(graph.value_limit());
  for (ValueId source : sources) varies[source] = true;
  for (NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    if (std::ranges::none_of(node.inputs, [&](ValueId input) { return input != absent && varies[input]; }))
      continue;
    for (ValueId output : node.outputs) {
      if (output != absent)
        varies[output] = (dtypes::floats | dtypes::halves).contains(graph.value(output).facts.dtype);
    }
  }
  return varies;
}

std::vector<ValueId> differentiate(Graph& graph, std::span<const Seed> seeds,
                                   std::span<const ValueId> sources) {
  ReverseWalk walk(graph, sources);
  const auto order = graph.order();
  for (const Seed& seed : seeds) walk.add(seed.value, seed.gradient);
  for (NodeId id : order | std::views::reverse) walk.visit(id);
  walk.refuse_quantization(order, seeds);
  walk.raise_refusals();
  walk.note_names();
  std::vector<ValueId> gradients;
  for (ValueId source : sources) gradients.push_back(walk.gradient(source));
  return gradients;
}

}  // namespace actorflow
