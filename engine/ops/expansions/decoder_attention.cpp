// The attention and the rotary embedding that ONNX Runtime's GenAI builder writes.
#include <cmath>

#include "engine/ops/expansions/vocabulary.hpp"

namespace actorflow::expansions {
namespace {

constexpr int64_t max_heads = 1 << 20;

// The caches' width says how many of each head's features are turned.
Symbol rotated(Symbol x, Symbol cosines, Symbol sines, Symbol positions, int64_t heads, bool is_interleaved) {
  return x.composer->op("RotaryEmbedding", {x, cosines, sines, positions},
                        {{"num_heads", heads},
                         {"rotary_embedding_dim", 2 * fixed_size(cosines, 1)},
                         {"interleaved", int64_t{is_interleaved}}});
}

Symbols rotary_embedding(Expander& e) {
  e.require_default("is_packed_batching", 0);
  e.require_default("scale", 1.0);
  const Symbol x = e.input(0), given = e.cast(e.input(1), DType::int64), cosines = e.input(2);
  check(x.rank() == 3 || x.rank() == 4, "input 0 must have three or four axes");
  const int64_t turned = 2 * fixed_size(cosines, 1), declared = e.integer("rotary_embedding_dim", 0);
  check(turned > 0 && (declared == 0 || declared == turned), "{} angles do not turn {} features", turned / 2,
        declared);
  int64_t heads = e.integer("num_heads", 0);
  if (declared == 0 && x.rank() == 3) heads = fixed_size(x, 2) / turned;
  // One number is the position of the first token.
  const Symbol positions =
      given.rank() == 2 ? given : reshaped(given, {1, 1}) + count_up(axis_size(x, x.rank() - 2));
  return {rotated(x, cosines, e.input(3), positions, heads, e.flag("interleaved"))};
}

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(Expander& e)
      : e_(e), heads_(e.integer("num_heads")), key_heads_(e.integer("kv_num_heads")) {
    check(key_heads_ > 0 && heads_ > 0 && heads_ <= max_heads && heads_ % key_heads_ == 0,
          "{} key heads do not divide {} query heads", key_heads_, heads_);
    refuse_variants();
    read_inputs();
    place_tokens();
  }

  Symbols expand() {
    const bool is_interleaved = e_.flag("rotary_interleaved");
    const Symbol cosines = e_.optional_input(7), sines = e_.optional_input(8);
    if (e_.flag("do_rotary")) {
      check(cosines && sines, "do_rotary needs cos_cache and sin_cache");
      queries_ = rotated(queries_, cosines, sines, positions_, heads_, is_interleaved);
      keys_ = rotated(keys_, cosines, sines, positions_, key_heads_, is_interleaved);
    }
    const Symbol keys = cached(keys_, 3), values = cached(values_, 4), bias = e_.optional_input(10);
    const double given = e_.real("scale", 0), softcap = e_.real("softcap", 0);
    const double scale = given != 0 ? given : 1 / std::sqrt(head_size_);
    const int64_t window = e_.integer("local_window_size", -1);
    check(window == -1 || window > 0, "local_window_size must be positive or -1, not {}", window);
    const Symbol attended = e_.op("Attention", {queries_, keys, values, bias, {}, {}, ends_},
                                  {{"q_num_heads", heads_},
                                   {"kv_num_heads", key_heads_},
                                   {"is_causal", 1},
                                   {"left_window_size", window == -1 ? window : window - 1},
                                   {"scale", scale},
                                   {"softcap", softcap}});
    return {attended, keys, values};
  }

 private:
  void refuse_variants() {
    e_.require_default("causal", 1);
    for (const char* name : {"qk_output", "sliding_window_cache"}) e_.require_default(name, 0);
    for (const char* name : {"k_quant_type", "v_quant_type"}) e_.require_default(name, "NONE");
    check<Unsupported>(e_.integer("smooth_softmax", 0) != 1,
                       "the attribute 'smooth_softmax' is not supported");
    // These bear only on what is refused here.
    e_.attributes({"kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"});
    e_.refuse_input(9, "position_ids");
    for (size_t port = 11; const char* name : {"head_sink", "k_scale", "v_scale", "q_norm_weight",
                                               "k_norm_weight", "query_seqlens"})
      e_.refuse_input(port++, name);
  }

  void read_inputs() {
    const Symbol first = e_.input(0);
    check(first.rank() == 3, "the queries must have three axes");
    const bool is_packed = !e_.optional_input(1);
    const int64_t width = fixed_size(first, 2), heads = is_packed ? heads_ + 2 * key_heads_ : heads_;
    check(width > 0 && width % heads == 0, "{} heads do not divide the size {}", heads, width);
    head_size_ = width / heads;
    const int64_t key_width = key_heads_ * head_size_;
    const Symbols parts =
        is_packed ? e_.op_with_outputs(3, "Split",
                                       {first, e_.integers({heads_ * head_size_, key_width, key_width})},
                                       {{"axis", 2}})
                  : Symbols{first, e_.input(1), e_.input(2)};
    queries_ = parts[0];
    keys_ = parts[1];
    values_ = parts[2];
  }

  // A first prompt may be padded on the right, and then ends beyond its sample's own length.
  void place_tokens() {
    const Symbol length = axis_size(e_.input(0), 1);
    ends_ = applied("Max", reshaped(e_.cast(e_.input(5), DType::int64), {-1}) + 1, length);
    positions_ = unsqueezed(ends_ - length, {1}) + count_up(length);
  }

  Symbol cached(Symbol fresh, size_t past_port) {
    return e_.op("AppendToCache", {fresh, ends_, e_.input(6), e_.optional_input(past_port)},
                 {{"num_heads", key_heads_}});
  }

  Expander& e_;
  int64_t heads_, key_heads_, head_size_ = 0;
  /// Each is [batch, length, heads * size].
  Symbol queries_, keys_, values_;
  /// For each sample: how many tokens the cache holds afterwards, and the places of the new ones.
  Symbol ends_, positions_;
};

const ExpansionFamily family{
    contrib("RotaryEmbedding", rotary_embedding),
    contrib("GroupQueryAttention", [](Expander& e) { return GroupQueryAttention(e).expand(); }),
};

}  // namespace
}  // namespace actorflow::expansions
