#include "engine/tensor/containers.hpp"

#include <algorithm>
#include <numeric>

#include "engine/check.hpp"
#include "engine/tensor/bools.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/tensor/strings.hpp"

namespace actorflow {
namespace {

// The high bits of a dtype. The low ones are the dtype of the innermost tensors.
enum class Nesting : uint8_t {
  none,
  sequence,
  optional,
  optional_sequence,
  integer_map,
  string_map,
  sequence_of_integer_maps,
  sequence_of_string_maps,
};

Nesting nesting_of(DType dtype) { return static_cast<Nesting>(static_cast<size_t>(dtype) / dtype_limit); }

DType nested(Nesting nesting, DType dtype) {
  return static_cast<DType>(static_cast<size_t>(nesting) * dtype_limit +
                            static_cast<size_t>(dtype) % dtype_limit);
}

// Memory with no owner is a run's arena or a caller's, and a container may outlive both.
Tensor storable(const Tensor& item) {
  const Tensor plain = with_canonical_bools(convert(item, {item.dtype(), {}}));
  return plain.owner() ? plain : plain.clone();
}

Tensor make_container(DType dtype, std::vector<Tensor> items) {
  for (Tensor& item : items) {
    if (!item.owner() || item.form() != Form{item.dtype(), {}} || item.dtype() == DType::boolean)
      item = storable(item);
  }
  Tensor container(dtype, {});
  contents_of(container) = std::move(items);
  return container;
}

const Tensor& map_part(const Tensor& maps, size_t part) {
  check(holds_maps(maps.dtype()) && contents_of(maps).size() == 2, "expected a map, got {}", maps);
  return contents_of(maps)[part];
}

template <class Key>
std::vector<int64_t> ascending_places(std::span<const Key> keys) {
  std::vector<int64_t> places(keys.size());
  std::iota(places.rbegin(), places.rend(), 0);
  const auto key_at = [&](int64_t place) { return keys[place]; };
  std::ranges::stable_sort(places, {}, key_at);
  places.erase(std::ranges::unique(places, {}, key_at).begin(), places.end());
  return places;
}

}  // namespace

DType sequence_of(DType item) {
  switch (nesting_of(item)) {
    case Nesting::none:
      return nested(Nesting::sequence, item);
    case Nesting::integer_map:
      return nested(Nesting::sequence_of_integer_maps, item);
    case Nesting::string_map:
      return nested(Nesting::sequence_of_string_maps, item);
    default:
      fail<Unsupported>("type sequence<{}> is not supported", item);
  }
}

DType optional_of(DType item) {
  check<Unsupported>(nesting_of(item) <= Nesting::sequence, "type optional<{}> is not supported", item);
  return nested(is_container(item) ? Nesting::optional_sequence : Nesting::optional, item);
}

DType map_of(DType key, DType value) {
  check<Unsupported>((key == DType::int64 || key == DType::string) && !is_container(value),
                     "type map<{}, {}> is not supported", key, value);
  return nested(key == DType::string ? Nesting::string_map : Nesting::integer_map, value);
}

bool is_sequence(DType dtype) {
  return nesting_of(dtype) == Nesting::sequence || nesting_of(dtype) >= Nesting::sequence_of_integer_maps;
}

bool is_optional(DType dtype) {
  return nesting_of(dtype) == Nesting::optional || nesting_of(dtype) == Nesting::optional_sequence;
}

bool holds_maps(DType dtype) { return nesting_of(dtype) >= Nesting::integer_map; }

DType item_dtype(DType container) {
  switch (nesting_of(container)) {
    case Nesting::optional_sequence:
      return nested(Nesting::sequence, container);
    case Nesting::sequence_of_integer_maps:
      return nested(Nesting::integer_map, container);
    case Nesting::sequence_of_string_maps:
      return nested(Nesting::string_map, container);
    default:
      return nested(Nesting::none, container);
  }
}

DType key_dtype(DType container) {
  const DType map = is_sequence(container) ? item_dtype(container) : container;
  return nesting_of(map) == Nesting::string_map ? DType::string : DType::int64;
}

std::string container_name(DType container) {
  const DType item = item_dtype(container);
  const std::string inner = is_container(item) ? container_name(item) : std::string(format_as(item));
  if (is_sequence(container)) return fmt::format("sequence<{}>", inner);
  if (is_optional(container)) return fmt::format("optional<{}>", inner);
  return fmt::format("map<{}, {}>", key_dtype(container), inner);
}

std::vector<Tensor>& contents_of(const Tensor& container) {
  check(is_container(container.dtype()), "expected a sequence, a map or an optional, got {}", container);
  return *reinterpret_cast<std::vector<Tensor>*>(container.bytes());
}

Tensor make_sequence(DType item, std::vector<Tensor> items) {
  check(!is_container(item), "a sequence is made of tensors, not of {}", item);
  for (const Tensor& each : items)
    check(each && each.dtype() == item, "a sequence of {} cannot hold {}", item, each);
  return make_container(sequence_of(item), std::move(items));
}

Tensor make_optional(DType item, const Tensor& value) {
  if (!value) return make_container(optional_of(item), {});
  check(value.dtype() == item, "an optional {} cannot hold {}", item, value);
  return make_container(optional_of(item), {value});
}

Tensor make_maps(const Tensor& keys, const Tensor& values) {
  check(
      keys.rank() == 1 && (values.rank() == 1 || values.rank() == 2) && values.shape().back() == keys.count(),
      "the keys {} do not fit the values {}", keys, values);
  const DType map = map_of(keys.dtype(), values.dtype());
  const bool ascend = keys.dtype() == DType::string
                          ? std::ranges::adjacent_find(keys.values<String>(), std::greater_equal{},
                                                       view_of) == keys.values<String>().end()
                          : std::ranges::adjacent_find(keys.values<int64_t>(), std::greater_equal{}) ==
                                keys.values<int64_t>().end();
  check(ascend, "a map's keys must be in ascending order");
  return make_container(values.rank() == 1 ? map : sequence_of(map), {keys, values});
}

std::span<const Tensor> items_of(const Tensor& container) {
  check(!holds_maps(container.dtype()), "expected a sequence of tensors or an optional, got {}", container);
  return contents_of(container);
}

const Tensor& keys_of(const Tensor& maps) { return map_part(maps, 0); }

const Tensor& values_of(const Tensor& maps) { return map_part(maps, 1); }

std::vector<int64_t> key_order(const Tensor& keys) {
  return keys.dtype() == DType::string ? ascending_places<std::string_view>(to_strings(keys))
                                       : ascending_places<int64_t>(keys.values<int64_t>());
}

Tensor with_optionality(Tensor value, DType dtype) {
  if (is_optional(dtype) && item_dtype(dtype) == value.dtype()) return make_optional(value.dtype(), value);
  if (!is_optional(value.dtype()) || item_dtype(value.dtype()) != dtype) return value;
  check(!items_of(value).empty(), "the {} is empty", value);
  return items_of(value)[0];
}

Tensor with_own_items(Tensor value) {
  if (!is_container(value.dtype())) return value;
  if (value.owner().use_count() != 1) value = value.clone();
  for (Tensor& item : contents_of(value))
    item = with_own_items(item.owner().use_count() == 1 ? std::move(item) : item.clone());
  return value;
}

std::vector<std::pair<std::string, Tensor>> parts_of(const Tensor& value) {
  if (!is_container(value.dtype())) return {{"", value}};
  if (holds_maps(value.dtype())) return {{".keys", keys_of(value)}, {".values", values_of(value)}};
  if (is_optional(value.dtype()) && !items_of(value).empty()) return parts_of(items_of(value)[0]);
  std::vector<std::pair<std::string, Tensor>> parts;
  for (const Tensor& item : items_of(value)) parts.emplace_back(fmt::format(".{}", parts.size()), item);
  return parts;
}

}  // namespace actorflow
