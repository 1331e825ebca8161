// ONNX Runtime's attentions for encoders and older decoders, in the shape that `fuse-attention` matches.
#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/ops/expansions/vocabulary.hpp"

namespace actorflow::expansions {
namespace {

/// Each is [batch, heads, length, size].
struct Projected {
  Symbol queries, keys, values;
};

int64_t head_count(Expander& e) {
  const int64_t heads = e.integer("num_heads");
  check(heads > 0, "num_heads must be positive, not {}", heads);
  return heads;
}

// From [batch, length, heads * size].
Symbol by_head(Expander& e, Symbol x) {
  check(x.rank() == 3, "{} must have three axes", x.facts());
  const int64_t heads = head_count(e);
  const Dim width = x.dims()[2];
  return transposed(reshaped(x, {0, 0, heads, width.is_fixed() ? width.size() / heads : -1}), {0, 2, 1, 3});
}

// A list holds each sample's end, and may go on with each one's start.
Symbol shown_by_lengths(Expander& e, Symbol lengths, Symbol keys) {
  const Symbol batch = axis_size(keys, 0), places = count_up(axis_size(keys, 2));
  check<Unsupported>(!all_fixed(Dims{lengths.dims()[0], keys.dims()[0]}) ||
                         lengths.dims()[0].size() <= 2 * keys.dims()[0].size(),
                     "a mask of cumulative lengths is not supported");
  const Symbol missing = applied("Expand", e.scalar(0, DType::int64), batch * 2 - axis_size(lengths, 0));
  const Symbol whole = e.op("Concat", {e.cast(lengths, DType::int64), missing}, {{"axis", 0}});
  const Symbols bounds = e.op_with_outputs(2, "Split", {unsqueezed(whole, {1})}, {{"num_outputs", 2}});
  const Symbol is_before_end = applied("Less", places, bounds[0]);
  return applied("And", is_before_end, applied("GreaterOrEqual", places, bounds[1]));
}

// What a padding mask adds to the scores.
Symbol padding_bias(Expander& e, Symbol mask, Symbol keys) {
  const double filler = e.real("mask_filter_value", -10000);
  if (!mask) return mask;
  check<Unsupported>(mask.rank() >= 1 && mask.rank() <= 3, "a mask of {} axes is not supported", mask.rank());
  const Symbol shown =
      mask.rank() == 1 ? shown_by_lengths(e, mask, keys) : applied("Greater", mask, number_like(mask, 0));
  const Symbol bias = e.op("Where", {shown, number_like(keys, 0), number_like(keys, filler)});
  return unsqueezed(bias, shown.rank() == 2 ? Integers{1, 2} : Integers{1});
}

// The keys and values begin with `past`, if there is one.
Symbol attend(Expander& e, const Projected& heads, Symbol past, Symbol mask, Symbol bias) {
  const auto& [queries, keys, values] = heads;
  Symbol addend = padding_bias(e, mask, keys);
  const auto add = [&](Symbol term) { addend = addend ? plus(addend, term) : term; };
  add(bias);
  if (e.flag("unidirectional")) {
    const Symbol places = unsqueezed(count_up(axis_size(queries, 2)), {0});
    add(e.op("CausalMask", {past ? places + axis_size(past, 2) : places, axis_size(keys, 2)},
             {{"to", onnx_code(keys.dtype())}}));
  }
  const double given = e.real("scale", 0);
  const double scale = given != 0 ? given : 1 / std::sqrt(fixed_size(queries, 3));
  const Symbol scores = e.op("MatMul", {queries, transposed(keys, {0, 1, 3, 2})}) * scale;
  const Symbol attended =
      transposed(e.op("MatMul", {applied("Softmax", plus(scores, addend)), values}), {0, 2, 1, 3});
  // The queries' sizes, since a mask's are not known to be the same.
  const Symbol width = e.integers({head_count(e) * fixed_size(values, 3)});
  return e.op("Reshape", {attended, joined_sizes({axis_size(queries, 0), axis_size(queries, 2), width})},
              {{"allowzero", 1}});
}

Symbol after(Symbol past, Symbol fresh) {
  return past ? past.composer->op("Concat", {past, fresh}, {{"axis", 2}}) : fresh;
}

/// Multiplies the input by a range of the merged weights' columns.
using Projection = std::function<Symbol(int64_t begin, int64_t end)>;

// Three products, as exporters write them, leave the heads where attention can read them with no copy.
Symbols project_and_attend(Expander& e, const Projection& project, Symbol mask, Symbol past, Symbol bias) {
  e.require_default("do_rotary", 0);
  e.require_default("past_present_share_buffer", 0);
  const int64_t width = fixed_size(e.input(1), 1);
  const Integers sizes =
      e.attributes({"qkv_hidden_sizes"}).integers("qkv_hidden_sizes", Integers(3, width / 3));
  check(sizes.size() == 3 &&
            std::ranges::all_of(sizes, [&](int64_t size) { return size > 0 && size < width; }) &&
            sizes[0] + sizes[1] + sizes[2] == width,
        "the sizes {} do not make up the weights' {} columns", sizes, width);
  Symbols parts;
  for (int64_t begin = 0; int64_t size : sizes) {
    const Symbol shift = e.optional_input(2), product = project(begin, begin + size);
    parts.push_back(by_head(e, shift ? product + sliced(shift, 0, begin, begin + size) : product));
    begin += size;
  }
  const auto cached = [&](int index) { return past ? gathered(past, e.scalar(index, DType::int64)) : past; };
  const Symbol past_keys = cached(0), keys = after(past_keys, parts[1]), values = after(cached(1), parts[2]);
  Symbols results{attend(e, {parts[0], keys, values}, past_keys, mask, bias)};
  if (e.is_wanted(1))
    results.push_back(e.op("Concat", {unsqueezed(keys, {0}), unsqueezed(values, {0})}, {{"axis", 0}}));
  return results;
}

Symbols attention(Expander& e) {
  const auto project = [&](int64_t begin, int64_t end) {
    return e.op("MatMul", {e.input(0), sliced(e.input(1), 1, begin, end)});
  };
  return project_and_attend(e, project, e.optional_input(3), e.optional_input(4), e.optional_input(5));
}

Symbols quantized_attention(Expander& e) {
  check<Unsupported>(is_single(e.input(3)), "an input_scale of more than one element is not supported");
  const Symbol x = dequantized(e.input(0), e.input(3), e.optional_input(6));
  const auto project = [&](int64_t begin, int64_t end) {
    const auto columns = [&](Symbol all) {
      return !all || is_single(all) ? all : sliced(all, -1, begin, end);
    };
    return e.op("MatMul",
                {x, dequantized(columns(e.input(1)), columns(e.input(4)), columns(e.optional_input(7)))});
  };
  return project_and_attend(e, project, e.optional_input(5), e.optional_input(8), {});
}

// The queries, keys and values. Several may be packed into one input, as [batch, length, heads, 2 or 3,
// size].
Symbols unpacked_inputs(Expander& e) {
  Symbols parts;
  for (size_t port = 0; parts.size() < 3; ++port) {
    const Symbol given = e.input(port);
    if (given.rank() != 5) parts.push_back(given);
    for (int64_t i = 0; given.rank() == 5 && i < std::min<int64_t>(fixed_size(given, 3), 4); ++i)
      parts.push_back(
          reshaped(gathered(given, e.scalar(static_cast<double>(i), DType::int64), 3), {0, 0, -1}));
  }
  check(parts.size() == 3, "its inputs hold more than queries, keys and values");
  return parts;
}

Symbols multi_head_attention(Expander& e) {
  e.refuse_input(8, "past_sequence_length");
  e.refuse_input(9, "cache_indirection");
  Symbols parts = unpacked_inputs(e);
  const Symbol shift = e.optional_input(3);
  // Keys and values that are already by head come from a cache, and have had their bias.
  for (int64_t begin = 0; Symbol& part : parts) {
    if (part.rank() == 4) continue;
    if (shift) {
      const int64_t end = begin + fixed_size(part, -1);
      part = part + sliced(shift, 0, std::exchange(begin, end), end);
    }
    part = by_head(e, part);
  }
  const Symbol past_keys = e.optional_input(6);
  const Symbol keys = after(past_keys, parts[1]), values = after(e.optional_input(7), parts[2]);
  return {attend(e, {parts[0], keys, values}, past_keys, e.optional_input(4), e.optional_input(5)), keys,
          values};
}

const ExpansionFamily family{
    contrib("Attention", attention),
    contrib("QAttention", quantized_attention),
    contrib("MultiHeadAttention", multi_head_attention),
};

}  // namespace
}  // namespace actorflow::expansions
