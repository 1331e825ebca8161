// Norms that ONNX Runtime's optimisers have fused with the sums before them.
#include "engine/ops/expansions/vocabulary.hpp"

namespace actorflow::expansions {
namespace {

Symbol layer_norm(Expander& e, Symbol x, Symbol scale, Symbol shift, const char* op = "LayerNormalization") {
  Symbols inputs{x, scale};
  if (shift) inputs.push_back(shift);
  return e.op(op, inputs, {{"epsilon", e.real("epsilon", 1e-12)}});
}

Symbols rms_norm(Expander& e) {
  return {
      e.op("RMSNormalization", {e.input(0), e.input(1)}, e.attributes({"axis", "epsilon", "stash_type"}))};
}

// The bias goes before the residual, which is the order in which a product's epilogue takes them.
Symbols skip_layer_norm(Expander& e) {
  const Symbol sum = plus(e.input(0), e.optional_input(4)) + e.input(1);
  return {layer_norm(e, sum, e.input(2), e.optional_input(3)), {}, {}, sum};
}

Symbols skip_rms_norm(Expander& e) {
  const Symbol sum = plus(e.input(0), e.optional_input(3)) + e.input(1);
  return {layer_norm(e, sum, e.input(2), {}, "RMSNormalization"), {}, {}, sum};
}

// The tokens that each sample's mask shows, or zeros where there is no mask.
Symbol mask_index(Expander& e) {
  const Symbol mask = e.optional_input(7);
  if (!e.is_wanted(1)) return {};
  return mask ? e.sum(matches(mask, number_like(mask, 1)), {1})
              : applied("Expand", e.scalar(0, DType::int32), axis_size(e.input(0), 0));
}

// `floats` takes the elements of a table, or of the norm's parameters, and the port that they came from.
Symbols embed(Expander& e, Symbol positions, const std::function<Symbol(Symbol, size_t)>& floats) {
  const auto rows = [&](size_t port, Symbol ids) { return floats(gathered(e.input(port), ids), port); };
  const Symbol ids = e.input(0), segments = e.optional_input(1);
  check(ids.rank() == 2, "input_ids must have two axes");
  const Symbol words = rows(2, ids);
  Symbol sum = words + rows(3, positions ? positions : count_up(axis_size(ids, 1)));
  // The sizes of two inputs are not known to be equal, and later nodes should see those of input_ids.
  if (segments) sum = sum + rows(4, e.reshape_like(segments, ids));
  const Symbol scale = floats(e.input(5), 5), shift = floats(e.input(6), 6);
  return {layer_norm(e, sum, scale, shift), mask_index(e), sum};
}

Symbols embed_floats(Expander& e) {
  // It only says whether the node has the output mask_index.
  e.integer("mask_index_type", 1);
  return embed(e, e.optional_input(8), [](Symbol x, size_t) { return x; });
}

Symbols embed_integers(Expander& e) {
  constexpr size_t to_scale = 6, to_zero_point = 11;
  return embed(e, {}, [&](Symbol x, size_t port) {
    return dequantized(x, e.input(port + to_scale), e.input(port + to_zero_point));
  });
}

Symbol group_norm(Expander& e, Symbol x) {
  const int64_t activation = e.integer("activation");
  check<Unsupported>(activation == 0 || activation == 1, "activation = {} is not supported", activation);
  return with_channels_first(x, e.integer("channels_last", 1) != 0, [&](Symbol image) {
    const Symbol y =
        e.op("GroupNormalization", {image, e.cast(e.input(1), x.dtype()), e.cast(e.input(2), x.dtype())},
             {{"epsilon", e.real("epsilon", 1e-5)}, {"num_groups", e.integer("groups")}});
    return activation == 1 ? y * applied("Sigmoid", y) : y;
  });
}

// The residual may be [batch, channels].
Symbols skip_group_norm(Expander& e) {
  e.require_default("channels_last", 1);
  const Symbol skip = e.input(3).rank() == 2 ? unsqueezed(e.input(3), {1, 2}) : e.input(3);
  const Symbol sum = plus(e.input(0), e.optional_input(4)) + skip;
  return {group_norm(e, sum), sum};
}

const ExpansionFamily family{
    {"SimplifiedLayerNormalization", rms_norm},
    contrib("SkipLayerNormalization", skip_layer_norm),
    contrib("SkipSimplifiedLayerNormalization", skip_rms_norm),
    contrib("EmbedLayerNormalization", embed_floats),
    contrib("QEmbedLayerNormalization", embed_integers),
    contrib("GroupNorm", [](Expander& e) { return Symbols{group_norm(e, e.input(0))}; }),
    contrib("SkipGroupNorm", skip_group_norm),
};

}  // namespace
}  // namespace actorflow::expansions
