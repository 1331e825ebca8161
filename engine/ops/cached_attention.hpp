#pragma once

#include "engine/ops/site.hpp"

/// The fused node CachedAttention: a decoder's attention, with the appending to its key-value cache and any
/// rotary embedding. Its body says what it computes, and its attributes, beside those of Attention, say which
/// port is which.
namespace actorflow::cached_attention {

inline constexpr const char* op = "CachedAttention";

/// Of the new tokens. With the attribute `is_merged`, all three are one tensor that has them side by side.
enum Input : uint8_t { queries, keys, values };

/// The ports that a node may have, each from the attribute of its name.
struct Ports {
  explicit Ports(const Attributes& attributes);

  std::optional<size_t> past_keys, past_values, mask;
  /// As in AppendToCache. Without them, the new tokens follow the whole past.
  std::optional<size_t> ends, total;
  /// As in RotaryEmbedding. With no positions, the first two are [batch or 1, 1, new tokens, size].
  std::optional<size_t> cosines, sines, positions;
  /// The outputs.
  std::optional<size_t> attended, present_keys, present_values;
};

struct Sizes {
  int64_t batch, heads, key_heads, key_size, value_size;
  /// Tokens: the new ones, those of the past and those of the present.
  int64_t added, held, length;
  bool is_packed;

  Shape cache_shape(int64_t size) const { return {batch, key_heads, length, size}; }
  Shape attended_shape() const;
};

/// Nothing where a size is open, or the node is not the plain case that the kernel computes: where it is
/// empty, broadcasts a sample or is wrong. The body then decides.
std::optional<Sizes> regular_sizes(const Site& site, const Ports& ports);

}  // namespace actorflow::cached_attention
