#include <algorithm>
#include <map>

#include "engine/ops/operator.hpp"
#include "engine/passes/passes.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

// Known integers by their elements. A symbolic element is told by its symbol, whatever its nominal size.
class KnownIntegers {
 public:
  explicit KnownIntegers(Graph& graph) : graph_(graph) {}

  /// The earliest value met so far that is sure to have the same elements, which may be this one.
  ValueId first_like(ValueId id) {
    const Facts& facts = graph_.value(id).facts;
    if (facts.dtype != DType::int64 || !facts.value || facts.value.count() > max_elements) return id;
    Integers numbers = to_integers(facts.value);
    for (size_t i = 0; i < facts.symbols.size(); ++i) numbers[i] = facts.symbols[i] == 0 ? numbers[i] : 0;
    return firsts_.try_emplace({facts.value.shape(), std::move(numbers), facts.symbols}, id).first->second;
  }

  /// Points a value's users at an earlier value with the same elements, if there is one.
  bool merge(ValueId id) {
    if (graph_.value(id).uses.empty() || first_like(id) == id) return false;
    graph_.replace_uses(id, first_like(id));
    return true;
  }

 private:
  static constexpr int64_t max_elements = 16;

  Graph& graph_;
  std::map<std::tuple<Shape, Integers, std::vector<uint64_t>>, ValueId> firsts_;
};

bool is_twin(const Node& a, const Node& b) {
  const auto is_absent = [](ValueId id) { return id == absent; };
  return a.opset == b.opset && a.is_backward() == b.is_backward() && identical(a.attributes, b.attributes) &&
         std::ranges::equal(a.outputs, b.outputs, {}, is_absent, is_absent);
}

}  // namespace

bool merge_duplicates(Graph& graph) {
  bool changed = false;
  KnownIntegers integers(graph);
  for (ValueId id = 0; id < graph.value_limit(); ++id)
    changed |= graph.value(id).is_constant() && integers.merge(id);

  std::map<std::pair<std::vector<ValueId>, std::string>, NodeId> firsts;
  const auto merge_with_twin = [&](NodeId id) {
    const Node& node = graph.node(id);
    const auto [first, is_new] = firsts.try_emplace({node.inputs, node.op}, id);
    if (is_new || !is_twin(graph.node(first->second), node)) return false;
    for (size_t port = 0; port < node.outputs.size(); ++port) {
      if (node.outputs[port] != absent)
        graph.replace_uses(node.outputs[port], integers.first_like(graph.node(first->second).outputs[port]));
    }
    graph.remove_node(id);
    return true;
  };
  changed |= sweep(graph, [&](NodeId id) {
    const Node& node = graph.node(id);
    const Kind kind = operator_of(node).kind;
    // In training, each call of a batch norm moves its running statistics.
    if (kind == Kind::random || kind == Kind::runtime || node.op == "BatchNormalization") return false;
    return merge_with_twin(id) ||
           (node.outputs.size() == 1 && node.outputs[0] != absent && integers.merge(node.outputs[0]));
  });
  return changed;
}

bool chain_concats(Graph& graph) {
  std::map<std::pair<int64_t, std::vector<ValueId>>, ValueId> joined;
  return sweep(graph, [&](NodeId id) {
    const Node& node = graph.node(id);
    if (node.op != "Concat" || graph.value(node.outputs[0]).facts.value) return false;
    auto key = std::pair(node.attributes.integer("axis"), node.inputs);
    joined.emplace(key, node.outputs[0]);
    key.second.pop_back();
    const auto prefix = joined.find(key);
    return prefix != joined.end() && key.second.size() > 1 &&
           rewrite(graph, id, "Concat", {prefix->second, node.inputs.back()}, node.attributes);
  });
}

}  // namespace actorflow
