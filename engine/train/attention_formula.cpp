#include "engine/train/attention_formula.hpp"

#include <cmath>
#include <limits>

#include "engine/ops/attention_geometry.hpp"
#include "engine/ops/composer.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/plan/node_candidates.hpp"

namespace actorflow {
namespace {

bool is_plain_attention(const Site& site) {
  const Attributes& attributes = site.attributes();
  if (site.input_count() > attention::mask + 1 || site.output_count() > 1 ||
      attributes.real("softcap", 0) > 0 || attributes.integer("left_window_size", -1) >= 0 ||
      attributes.integer("right_window_size", -1) >= 0 ||
      attributes.integer("softmax_precision", 0) == onnx_code(DType::float64))
    return false;
  for (size_t port = 0; port < site.input_count(); ++port) {
    if (!site.has_input(port)) continue;
    const bool is_condition = port == attention::mask && site.dtype(port) == DType::boolean;
    if (!site.input(port).dims || (site.dtype(port) != DType::float32 && !is_condition)) return false;
  }
  // A mask may be shorter than the keys, and then hides the rest.
  const attention::Geometry geometry(site);
  const bool spans_keys =
      !site.has_input(attention::mask) ||
      (site.rank(attention::mask) > 0 && site.dims(attention::mask).back() == geometry.total());
  return spans_keys &&
         all_fixed(Dims{geometry.queries.count, geometry.keys.count, geometry.queries.size,
                        geometry.values.size}) &&
         geometry.queries.size.size() > 0;
}

Symbol with_axes(Symbol x, Integers order) {
  return x.composer->op("Transpose", {x}, {{"perm", std::move(order)}});
}

// As `[batch, count, length, size]`, with each head repeated for its group.
Symbol as_heads(Symbol x, const Heads& heads, int64_t count) {
  Composer& composer = *x.composer;
  if (heads.is_packed)
    x = with_axes(
        composer.op("Reshape", {x, composer.integers({0, 0, heads.count.size(), heads.size.size()})}),
        {0, 2, 1, 3});
  if (heads.count == count) return x;
  Integers sources(count);
  for (int64_t head = 0; head < count; ++head) sources[head] = head * heads.count.size() / count;
  return composer.op("Gather", {x, composer.integers(sources)}, {{"axis", 1}});
}

// What is added to the scores, if anything.
Symbol score_bias(Symbol given, Symbol queries, Symbol keys, bool is_causal) {
  Composer& composer = *queries.composer;
  const Symbol zero = composer.scalar(0, DType::float32);
  const Symbol hidden = composer.scalar(-std::numeric_limits<double>::infinity(), DType::float32);
  if (given && given.dtype() == DType::boolean) given = composer.op("Where", {given, zero, hidden});
  if (!is_causal) return given;
  const auto positions = [&](Symbol x) {
    const Symbol length = composer.op("Squeeze", {composer.op("Shape", {x}, {{"start", 2}, {"end", 3}})});
    return composer.op("Range", {composer.scalar(0, DType::int64), length, composer.scalar(1, DType::int64)});
  };
  const Symbol rows = composer.op("Unsqueeze", {positions(queries), composer.integers({1})});
  return composer.op("Where",
                     {composer.op("LessOrEqual", {positions(keys), rows}), given ? given : zero, hidden});
}

bool write_attention(Graph& graph, NodeId id) {
  const Node node = graph.node(id);
  const attention::Geometry geometry(site_of(graph, id));
  Composer composer(graph, node.name);
  const auto input = [&](size_t port) { return composer.symbol(input_at(node, port)); };
  const int64_t count = geometry.queries.count.size();
  const Symbol queries = as_heads(input(attention::query), geometry.queries, count);
  const Symbol keys = as_heads(input(attention::key), geometry.keys, count);
  const Symbol values = as_heads(input(attention::value), geometry.values, count);
  const Symbol bias = score_bias(input(attention::mask), queries, keys, node.attributes.flag("is_causal"));

  const Symbol scores = composer.op("MatMul", {queries, with_axes(keys, {0, 1, 3, 2})}) *
                        node.attributes.real("scale", 1 / std::sqrt(geometry.queries.size.size()));
  Symbol weights = composer.op("Softmax", {bias ? scores + bias : scores});
  // A query that may see no key attends to nothing.
  if (input(attention::mask))
    weights =
        composer.op("Where", {composer.op("IsNaN", {weights}), composer.scalar(0, DType::float32), weights});
  if (!geometry.queries.is_packed) return rewrite(graph, id, "MatMul", {weights.id, values.id});
  const Symbol by_token = with_axes(composer.op("MatMul", {weights, values}), {0, 2, 1, 3});
  return rewrite(graph, id, "Reshape",
                 {by_token.id, composer.integers({0, 0, count * geometry.values.size.size()}).id});
}

}  // namespace

bool expand_attention(Graph& graph, const PlanOptions& options) {
  return options.target == Target::cpu && sweep(graph, [&](NodeId id) {
           return graph.node(id).op == "Attention" && is_plain_attention(site_of(graph, id)) &&
                  write_attention(graph, id);
         });
}

}  // namespace actorflow
