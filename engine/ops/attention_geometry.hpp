#pragma once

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

/// Which keys a query may see, by padding, causality and the sliding window.
class Visibility {
 public:
  Visibility(const Operands& node, const Geometry& geometry);

  void hide_from(int64_t first_hidden);
  /// A half-open range. Neither end moves back from one token to the next.
  std::pair<int64_t, int64_t> keys_for(int64_t sample, int64_t token) const;

 private:
  int64_t reach_back_, reach_ahead_;
  /// For each sample: the keys that are not padding, and those that come before its first query.
  Integers counts_, offsets_;
};

}  // namespace actorflow::attention
