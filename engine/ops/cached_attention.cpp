#include "engine/ops/cached_attention.hpp"

#include <algorithm>

#include "engine/ops/own_operator.hpp"
#include "engine/tensor/paged_cache.hpp"

namespace actorflow::cached_attention {
namespace {

std::optional<size_t> port_named(const Attributes& attributes, std::string_view name) {
  return attributes.has(name) ? std::optional<size_t>(attributes.integer(name)) : std::nullopt;
}

bool has_shape(const Site& site, std::optional<size_t> port, std::initializer_list<int64_t> shape) {
  return !port || std::ranges::equal(*site.input(*port).dims, shape, {}, &Dim::size);
}

// Reads the sizes off the queries, the keys and the values, and says whether those agree.
bool read_new_tokens(const Site& site, Sizes& sizes) {
  const Dims &q = *site.input(queries).dims, &k = *site.input(keys).dims, &v = *site.input(values).dims;
  auto& [batch, heads, key_heads, key_size, value_size, added, held, length, is_packed] = sizes;
  if (q.size() == 4 && k.size() == 4 && v.size() == 4) {
    sizes = {.batch = q[0].size(),
             .heads = q[1].size(),
             .key_heads = k[1].size(),
             .key_size = q[3].size(),
             .value_size = v[3].size(),
             .added = q[2].size()};
    return has_shape(site, keys, {batch, key_heads, added, key_size}) &&
           has_shape(site, values, {batch, key_heads, added, value_size});
  }
  if (q.size() != 3 || v.size() != 3) return false;
  sizes = {.batch = q[0].size(),
           .heads = site.attributes().integer("q_num_heads", 0),
           .key_heads = site.attributes().integer("kv_num_heads", 0),
           .added = q[1].size(),
           .is_packed = true};
  if (heads <= 0 || key_heads <= 0) return false;
  if (site.attributes().flag("is_merged")) {
    key_size = value_size = q[2].size() / (heads + 2 * key_heads);
    return q[2] == (heads + 2 * key_heads) * key_size;
  }
  key_size = q[2].size() / heads;
  value_size = v[2].size() / key_heads;
  return q[2] == heads * key_size && has_shape(site, keys, {batch, added, key_heads * key_size}) &&
         has_shape(site, values, {batch, added, key_heads * value_size});
}

bool read_cache(const Site& site, const Ports& ports, Sizes& sizes) {
  if (ports.past_keys) {
    const Dims& past = *site.input(*ports.past_keys).dims;
    if (past.size() != 4) return false;
    sizes.held = past[2].size();
  }
  sizes.length = sizes.held + sizes.added;
  if (ports.total) {
    const Tensor& total = site.input(*ports.total).value;
    if (!total || total.count() != 1) return false;
    sizes.length = std::max(sizes.held, site.integer(*ports.total));
  }
  return has_shape(site, ports.past_keys, {sizes.batch, sizes.key_heads, sizes.held, sizes.key_size}) &&
         has_shape(site, ports.past_values, {sizes.batch, sizes.key_heads, sizes.held, sizes.value_size}) &&
         has_shape(site, ports.ends, {sizes.batch});
}

bool has_regular_mask(const Site& site, const Ports& ports, const Sizes& sizes) {
  if (!ports.mask) return true;
  const Dims& mask = *site.input(*ports.mask).dims;
  const int64_t full[] = {sizes.batch, sizes.heads, sizes.added, sizes.length};
  return !mask.empty() && mask.size() <= 4 && mask.back() == sizes.length &&
         std::equal(mask.rbegin(), mask.rend(), std::rbegin(full),
                    [](Dim given, int64_t size) { return given == 1 || given == size; });
}

bool has_regular_angles(const Site& site, const Ports& ports, const Sizes& sizes) {
  if (!ports.cosines || !ports.sines) return true;
  const Dims& angles = *site.input(*ports.cosines).dims;
  if (!ports.positions) {
    const int64_t samples = !angles.empty() && angles[0] == 1 ? 1 : sizes.batch;
    return angles == site.input(*ports.sines).dims &&
           has_shape(site, ports.cosines, {samples, 1, sizes.added, sizes.key_size});
  }
  return angles.size() == 2 && angles == site.input(*ports.sines).dims &&
         2 * angles[1].size() == site.attributes().integer("rotary_embedding_dim") &&
         2 * angles[1].size() <= sizes.key_size &&
         has_shape(site, ports.positions, {sizes.batch, sizes.added});
}

// Each new token binds the node again, and inferring the body would take longer than the attention does.
void regular_shapes(Site& site) {
  check(site.node().body != nullptr, "it has no subgraph");
  const Ports ports(site.attributes());
  const auto sizes = regular_sizes(site, ports);
  if (!sizes) return;
  const auto give = [&](std::optional<size_t> port, const Shape& shape) {
    if (port) site.outputs.at(*port) = {site.dtype(queries), to_dims(shape)};
  };
  give(ports.attended, sizes->attended_shape());
  give(ports.present_keys, sizes->cache_shape(sizes->key_size));
  give(ports.present_values, sizes->cache_shape(sizes->value_size));
}

const OperatorFamily family{"The engine's own", {own(op, {0, Arity::any}, {0, Arity::any}, regular_shapes)}};

}  // namespace

Ports::Ports(const Attributes& attributes)
    : past_keys(port_named(attributes, "past_keys")),
      past_values(port_named(attributes, "past_values")),
      mask(port_named(attributes, "mask")),
      ends(port_named(attributes, "ends")),
      total(port_named(attributes, "total")),
      cosines(port_named(attributes, "cosines")),
      sines(port_named(attributes, "sines")),
      positions(port_named(attributes, "positions")),
      attended(port_named(attributes, "attended")),
      present_keys(port_named(attributes, "present_keys")),
      present_values(port_named(attributes, "present_values")) {}

Shape Sizes::attended_shape() const {
  return is_packed ? Shape{batch, added, heads * value_size} : Shape{batch, heads, added, value_size};
}

std::optional<Sizes> regular_sizes(const Site& site, const Ports& ports) {
  Sizes sizes{};
  const bool is_regular = std::ranges::all_of(site.inputs(), &Facts::has_fixed_shape) &&
                          read_new_tokens(site, sizes) && read_cache(site, ports, sizes) &&
                          std::min({sizes.batch, sizes.heads, sizes.key_heads, sizes.key_size,
                                    sizes.value_size, sizes.added, sizes.length}) > 0 &&
                          sizes.heads % sizes.key_heads == 0 &&
                          std::max(sizes.key_size, sizes.value_size) <= max_paged_head_size &&
                          has_regular_mask(site, ports, sizes) && has_regular_angles(site, ports, sizes);
  return is_regular ? std::optional(sizes) : std::nullopt;
}

}  // namespace actorflow::cached_attention
