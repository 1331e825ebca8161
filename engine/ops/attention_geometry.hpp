#pragma once

#include <cmath>

#include "engine/ops/heads.hpp"
#include "engine/ops/operator.hpp"

/// The ports, sizes and rules of the operator Attention.
namespace actorflow::attention {

enum Input : uint8_t { query, key, value, mask, past_key, past_value, key_counts };
enum Output : uint8_t { attended, present_key, present_value, scores };
/// What the output `scores` shows.
enum class Stage : uint8_t { scaled, capped, masked, normalised };

Stage shown_stage(const Operands& node);

struct Geometry {
  explicit Geometry(const Operands& node);

  Dim total() const { return past + keys.length; }
  Heads cache(const Heads& fresh, Dim length) const {
    return {queries.batch, keys.count, length, fresh.size};
  }
  Heads result() const {
    return {queries.batch, queries.count, queries.length, values.size, queries.is_packed};
  }
  Heads score_heads() const { return {queries.batch, queries.count, queries.length, total()}; }

  Heads queries, keys, values;
  Dim past = 0;
};

void check_types(Site& site);
void check_shapes(Site& site);
void gradient(Backward& b);

/// A score that a mask puts this low has no weight beside any real one.
inline constexpr float hidden_below = -1e30F;

/// How far a query sees, by causality and the sliding window.
class Window {
 public:
  explicit Window(const Attributes& attributes);

  /// The half-open range of the first `count` keys that a query at this position sees.
  std::pair<int64_t, int64_t> keys_around(int64_t position, int64_t count) const;

 private:
  int64_t reach_back_, reach_ahead_;
};

/// What a query gets whose weights cannot be normalised. In ONNX, one that sees no key gets zeros. A node
/// that stands for a Softmax (`from_softmax`) gives NaN, unless the model puts zeros for those
/// (`zeroes_nan`).
class UndefinedRows {
 public:
  explicit UndefinedRows(const Attributes& attributes)
      : zeroes_nan_(attributes.flag("zeroes_nan")),
        zeroes_empty_(zeroes_nan_ || !attributes.flag("from_softmax")) {}

  bool is_zero(double total_weight) const {
    return total_weight == 0 ? zeroes_empty_ : zeroes_nan_ && std::isnan(total_weight);
  }

 private:
  bool zeroes_nan_, zeroes_empty_;
};

/// Which keys a query may see, by padding, causality and the sliding window.
class Visibility {
 public:
  Visibility(const Operands& node, const Geometry& geometry);

  void hide_from(int64_t first_hidden);
  /// A half-open range. Neither end moves back from one token to the next.
  std::pair<int64_t, int64_t> keys_for(int64_t sample, int64_t token) const;

 private:
  Window window_;
  /// For each sample: the keys that are not padding, and those that come before its first query.
  Integers counts_, offsets_;
};

}  // namespace actorflow::attention
