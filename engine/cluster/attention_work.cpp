#include "engine/cluster/attention_work.hpp"

#include <algorithm>
#include <cstring>

#include "engine/ops/attention_geometry.hpp"
#include "engine/passes/grouping.hpp"
#include "engine/passes/rewriting.hpp"

namespace actorflow {
namespace {

// On a fused attention that holds the operator: how many inputs that has.
constexpr std::string_view operator_inputs = "operator_inputs";

bool is_matrix(const Shape& shape) { return shape.size() >= 2 && shape.back() > 1 && shape.end()[-2] > 1; }

// Each row of the first matrix changes its value just past the diagonal, and ends as the first row does.
bool is_triangle(const Tensor& mask) {
  if (!is_matrix(mask.shape()) || mask.shape().back() != mask.shape().end()[-2]) return false;
  const int64_t side = mask.shape().back();
  const auto element = static_cast<int64_t>(size_of(mask.dtype()));
  const auto is_hidden = [&](int64_t row, int64_t column) {
    return std::memcmp(mask.bytes() + (row * side + column) * element, mask.bytes() + (side - 1) * element,
                       element) == 0;
  };
  for (int64_t row = 0; row + 1 < side; ++row) {
    if (is_hidden(row, row) || !is_hidden(row, row + 1) || !is_hidden(row, side - 1)) return false;
  }
  return true;
}

bool makes_triangle(const Graph& graph, const Node& node) {
  if (node.body) {
    return std::ranges::any_of(node.body->order(),
                               [&](NodeId id) { return makes_triangle(*node.body, node.body->node(id)); });
  }
  const auto gives_matrix = [&](ValueId id) { return is_matrix(graph.value(id).facts.nominal_shape()); };
  if (!is_one_of(node, {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"})) return node.op == "Trilu";
  const auto is_scalar = [&](ValueId id) { return graph.value(id).facts.nominal_count() == 1; };
  return gives_matrix(node.outputs[0]) && std::ranges::none_of(node.inputs, is_scalar) &&
         !std::ranges::all_of(node.inputs, gives_matrix);
}

// A rank that has only some of a sequence's queries has them from both of its ends.
double causal_keys(double keys, double window) {
  const double reach = std::min(keys, window);
  return reach - reach * (reach - 1) / (2 * keys);
}

void read_mask(AttentionWork& work, ValueId mask, MaskReader& masks) {
  if (!masks.is_causal(mask)) return;
  work.causal_mask = mask;
  work.visible_keys = std::min(work.visible_keys, causal_keys(work.keys, work.keys));
}

// Its keys arrive transposed.
AttentionWork of_fused_nodes(const Site& site, MaskReader& masks) {
  const Shape queries = site.input(0).nominal_shape(), values = site.input(2).nominal_shape();
  const auto size = [](const Shape& shape, int axis) { return static_cast<double>(shape.end()[axis]); };
  AttentionWork work{.heads = site.input(0).nominal_count() / (size(queries, -2) * size(queries, -1)),
                     .queries = size(queries, -2),
                     .keys = size(values, -2),
                     .depth = size(queries, -1),
                     .value_depth = size(values, -1),
                     .visible_keys = size(values, -2),
                     .has_dropout = site.attributes().has("dropout"),
                     .is_gradient = site.node().op.ends_with("Gradient")};
  if (site.attributes().flag("masked")) read_mask(work, site.node().inputs[3], masks);
  return work;
}

// A gradient's node has the operator's inputs first.
AttentionWork of_operator(const Site& whole, MaskReader& masks) {
  const auto inputs =
      whole.inputs().first(whole.attributes().integer(operator_inputs, std::ssize(whole.inputs())));
  Node node{.op = "Attention", .inputs = whole.node().inputs, .attributes = whole.attributes()};
  node.inputs.resize(inputs.size());
  const Site site(node, {inputs.begin(), inputs.end()});
  const attention::Geometry geometry(site);
  const auto size = [](Dim dim) { return static_cast<double>(dim.size()); };
  AttentionWork work{.heads = size(geometry.queries.batch) * size(geometry.queries.count),
                     .queries = size(geometry.queries.length),
                     .keys = size(geometry.total()),
                     .depth = size(geometry.queries.size),
                     .value_depth = size(geometry.values.size),
                     .visible_keys = size(geometry.total()),
                     .is_gradient = whole.node().op.ends_with("Gradient")};
  if (site.attributes().flag("is_causal")) {
    const auto back = static_cast<double>(site.attributes().integer("left_window_size", -1));
    work.visible_keys = causal_keys(work.keys, back < 0 ? work.keys : back + 1);
  }
  if (site.has_input(attention::mask)) read_mask(work, site.node().inputs[attention::mask], masks);
  return work;
}

}  // namespace

bool MaskReader::is_causal(ValueId mask) {
  const auto [entry, is_new] = known_.try_emplace(mask, false);
  std::vector<ValueId> open(is_new ? 1 : 0, mask);
  for (std::set<ValueId> seen{absent}; !open.empty() && !entry->second;) {
    const ValueId id = open.back();
    open.pop_back();
    if (!seen.insert(id).second || !is_matrix(graph_.value(id).facts.nominal_shape())) continue;
    const Node* producer = graph_.producer(id);
    if (producer == nullptr) {
      entry->second = is_triangle(graph_.value(id).facts.value);
    } else {
      entry->second = makes_triangle(graph_, *producer);
      open.insert(open.end(), producer->inputs.begin(), producer->inputs.end());
    }
  }
  return entry->second;
}

void group_attention_operators(Graph& stage) {
  for (NodeId id : stage.order()) {
    const Node& node = stage.node(id);
    if (node.op != "Attention" || node.outputs.size() != 1) continue;
    // A body reads a tensor through one port only.
    const std::set<ValueId> distinct(node.inputs.begin(), node.inputs.end());
    if (distinct.size() != node.inputs.size() || distinct.contains(absent)) continue;
    Node fused{node.name, "FusedAttention", node.inputs, {}, node.attributes};
    fused.attributes.set(operator_inputs, std::ssize(node.inputs));
    fuse(stage, std::vector{id}, std::move(fused));
  }
}

std::optional<AttentionWork> attention_work_of(const Site& site, MaskReader& masks) {
  if (site.node().op == "Attention" || site.attributes().has(operator_inputs))
    return of_operator(site, masks);
  if (site.node().op.starts_with("FusedAttention")) return of_fused_nodes(site, masks);
  return std::nullopt;
}

}  // namespace actorflow
