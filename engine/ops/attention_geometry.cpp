#include "engine/ops/attention_geometry.hpp"

#include "engine/ops/required_dims.hpp"

namespace actorflow::attention {
namespace {

void check_mask(const Dims& given, const Dims& full) {
  Dims padded = given;
  if (!given.empty()) {
    check(!given.back().is_fixed() || !full.back().is_fixed() ||
              given.back().size() <= std::max<int64_t>(full.back().size(), 1),
          "the mask is longer than the {} keys", full.back());
    padded.back() = full.back();
  }
  check(may_equal(broadcast(full, padded), full), "the mask does not broadcast to {}", full);
}

int64_t reach(const Attributes& attributes, std::string_view side) {
  const int64_t size = attributes.integer(side, -1);
  check(size >= -1, "{} must be at least -1, not {}", side, size);
  return size == -1 ? max_tensor_bytes : std::min(size, max_tensor_bytes);
}

}  // namespace

Geometry::Geometry(const Operands& node)
    : queries(Heads::of(node, query, "q_num_heads")),
      keys(Heads::of(node, key, "kv_num_heads")),
      values(Heads::of(node, value, "kv_num_heads")) {
  check(node.has_input(past_key) == node.has_input(past_value), "past_key and past_value go together");
  if (!node.has_input(past_key)) return;
  check(node.rank(past_key) == 4, "past_key must have four axes");
  past = node.dims(past_key)[2];
}

Stage shown_stage(const Operands& node) {
  const int64_t mode = node.attributes().integer("qk_matmul_output_mode", 0);
  check(mode >= 0 && mode <= 3, "qk_matmul_output_mode {} is not between 0 and 3", mode);
  return static_cast<Stage>(mode);
}

void check_types(Site& site) {
  site.require_same_dtype({query, key, past_key});
  site.require_same_dtype({value, past_value});
  check((dtypes::floats | dtypes::halves).contains(site.dtype(value)), "the values must be floats");
  check(!site.has_input(key_counts) || site.dtype(key_counts) == DType::int64,
        "nonpad_kv_seqlen must be int64");
  site.set_dtype(present_value, site.dtype(value));
}

void check_shapes(Site& site) {
  const Geometry geometry(site);
  const auto& [queries, keys, values, past] = geometry;
  check(may_equal({keys.batch, keys.size}, {queries.batch, queries.size}),
        "the keys must have the queries' batch and head size");
  check(may_equal({values.batch, values.count, values.length}, {keys.batch, keys.count, keys.length}),
        "the values must have the keys' batch, heads and length");
  check(keys.count != 0 &&
            (!all_fixed(Dims{queries.count, keys.count}) || queries.count.size() % keys.count.size() == 0),
        "{} key heads do not divide {} query heads", keys.count, queries.count);
  shown_stage(site);
  site.set_dims(attended, geometry.result().dims());
  site.set_dims(present_key, geometry.cache(keys, geometry.total()).dims());
  site.set_dims(present_value, geometry.cache(values, geometry.total()).dims());
  site.set_dims(scores, geometry.score_heads().dims());
  require_dims(site, past_key, geometry.cache(keys, past).dims());
  require_dims(site, past_value, geometry.cache(values, past).dims());
  require_dims(site, key_counts, {queries.batch});
  if (!site.has_input(mask)) return;
  check_mask(site.dims(mask), geometry.score_heads().dims());
  // The Add before a Softmax has no rule for a short mask.
  if (site.attributes().flag("from_softmax")) broadcast(geometry.score_heads().dims(), site.dims(mask));
}

Window::Window(const Attributes& attributes)
    : reach_back_(reach(attributes, "left_window_size")),
      reach_ahead_(attributes.flag("is_causal") ? 0 : reach(attributes, "right_window_size")) {}

std::pair<int64_t, int64_t> Window::keys_around(int64_t position, int64_t count) const {
  const auto within = [&](int64_t place) { return std::clamp<int64_t>(place, 0, count); };
  return {within(position - reach_back_), within(position + reach_ahead_ + 1)};
}

Visibility::Visibility(const Operands& node, const Geometry& geometry) : window_(node.attributes()) {
  const int64_t total = geometry.total().size();
  counts_ =
      node.has_input(key_counts) ? node.integers(key_counts) : Integers(geometry.queries.batch.size(), total);
  // In a cache that is kept outside the node, the queries are the last tokens before the padding.
  const bool is_cached_outside = node.has_input(key_counts) && !node.has_input(past_key);
  for (int64_t count : counts_) {
    check(count >= 0 && count <= total, "nonpad_kv_seqlen {} is not within {} keys", count, total);
    offsets_.push_back(is_cached_outside ? count - geometry.queries.length.size() : geometry.past.size());
  }
}

void Visibility::hide_from(int64_t first_hidden) {
  for (int64_t& count : counts_) count = std::min(count, first_hidden);
}

std::pair<int64_t, int64_t> Visibility::keys_for(int64_t sample, int64_t token) const {
  return window_.keys_around(offsets_[sample] + token, counts_[sample]);
}

}  // namespace actorflow::attention
