// The gradient of the operator Attention, from the weights that its forward node shows.
#include <cmath>

#include "engine/ops/attention_geometry.hpp"
#include "engine/ops/backward.hpp"
#include "engine/ops/factor.hpp"
#include "engine/ops/softmax.hpp"

namespace actorflow::attention {
namespace {

Symbol swap_heads_and_tokens(Symbol x) {
  return x.composer->op("Transpose", {x}, {{"perm", Integers{0, 2, 1, 3}}});
}

Symbol reshape(Symbol x, const Integers& shape) {
  return x.composer->op("Reshape", {x, x.composer->integers(shape)});
}

Symbol unpacked(Symbol x, const Heads& heads) {
  return heads.is_packed ? swap_heads_and_tokens(reshape(x, {0, 0, heads.count.size(), -1})) : x;
}

// The queries of all the heads that share their keys count as one head's, so the products sum over them.
Symbol regrouped(Symbol x, Dim heads) {
  return x.dims()[1] == heads ? x : reshape(x, {0, heads.size(), -1, 0});
}

void give_heads(Backward& b, Input port, const Heads& heads, Symbol gradient) {
  gradient = b.cast(regrouped(gradient, heads.count), b.site().dtype(port));
  b.give(port, b.reshape_like(heads.is_packed ? swap_heads_and_tokens(gradient) : gradient, b.input(port)));
}

// The weights after the softmax, which already hold every kind of mask.
Symbol shown_weights(Backward& b) {
  check<Unsupported>(
      !b.has_gradient(scores) && (!b.output(scores) || shown_stage(b.site()) == Stage::normalised),
      "it has no gradient while it shows its scores");
  b.graph()
      .attributes(b.graph().value(b.output().id).producer)
      .set("qk_matmul_output_mode", static_cast<int64_t>(Stage::normalised));
  return b.require_output(scores);
}

void give_mask(Backward& b, const Geometry& geometry, Symbol gradient) {
  const Dims dims = b.site().dims(mask);
  check<Unsupported>(dims.empty() || may_equal(dims.back(), geometry.total()),
                     "a mask that is shorter than the keys has no gradient");
  b.give_broadcast(mask, b.cast(regrouped(gradient, geometry.queries.count), b.site().dtype(mask)));
}

}  // namespace

void gradient(Backward& b) {
  const Geometry geometry(b.site());
  const auto& [queries, keys, values, past] = geometry;
  check<Unsupported>(!b.input(past_key) && !b.has_gradient(present_key) && !b.has_gradient(present_value),
                     "its cache of keys and values has no gradient");
  check<Unsupported>(all_fixed(Dims{queries.count, keys.count, queries.size}),
                     "its gradient needs heads of a fixed number and size");
  const auto operand = [&](Symbol x, const Heads& heads) {
    return regrouped(unpacked(b.cast(x, b.site().dtype(query)), heads), keys.count);
  };
  const Symbol q = operand(b.input(query), queries), k = operand(b.input(key), keys),
               v = operand(b.input(value), values);
  const Symbol incoming = operand(b.gradient(), geometry.result()),
               weights = regrouped(shown_weights(b), keys.count);
  give_heads(b, value, values, gemm({weights, true}, {incoming}));

  Symbol at_scores = through_softmax(weights, gemm({incoming}, {v, true}), {3});
  if (b.wants(mask)) give_mask(b, geometry, at_scores);
  const double scale = b.attributes().real("scale", 1 / std::sqrt(queries.size.size()));
  if (const double cap = b.attributes().real("softcap", 0); cap > 0) {
    const Symbol capped = b.op("Tanh", {gemm({q}, {k, true}) * (scale / cap)});
    at_scores = at_scores * (1 - capped * capped);
  }
  at_scores = at_scores * scale;
  give_heads(b, query, queries, gemm({at_scores}, {k}));
  give_heads(b, key, keys, gemm({at_scores, true}, {q}));
}

}  // namespace actorflow::attention
