#include "engine/ops/tables.hpp"

#include <algorithm>
#include <bit>

#include "engine/check.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/strings.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

int64_t entry_count(const Attribute& attribute) {
  if (const auto* integers = std::get_if<Integers>(&attribute)) return std::ssize(*integers);
  if (const auto* reals = std::get_if<Reals>(&attribute)) return std::ssize(*reals);
  if (const auto* texts = std::get_if<Texts>(&attribute)) return std::ssize(*texts);
  if (const auto* tensor = std::get_if<Tensor>(&attribute)) return tensor->count();
  return 1;
}

// Some exporters write the unused names too, with nothing in them.
const Attribute* find_table(const Attributes& attributes, TableNames names) {
  const Attribute* found = nullptr;
  for (std::string_view name : names) {
    const Attribute* next = attributes.find(name);
    if (next != nullptr && (found == nullptr || entry_count(*found) == 0)) found = next;
  }
  return found;
}

const Attribute& required_table(const Attributes& attributes, TableNames names) {
  const Attribute* found = find_table(attributes, names);
  check(found != nullptr && !std::holds_alternative<Subgraph>(*found), "it needs the attribute {}",
        fmt::join(names.begin(), names.end(), " or "));
  return *found;
}

// Integers that are equal where the numbers are, or are both NaN.
Integers number_keys(const Tensor& numbers, DType like) {
  if (!dtypes::any_floats.contains(like)) return to_integers(numbers);
  Integers keys(numbers.count());
  std::ranges::transform(to_reals(numbers), keys.begin(), [](double value) {
    return std::isnan(value) ? -1 : std::bit_cast<int64_t>(value + 0.0);  // The sum turns -0 into 0.
  });
  return keys;
}

}  // namespace

Tensor table(const Attributes& attributes, TableNames names, const Tensor& fallback) {
  if (fallback && find_table(attributes, names) == nullptr) return fallback;
  const Attribute& found = required_table(attributes, names);
  if (const auto* tensor = std::get_if<Tensor>(&found)) return tensor->reshaped({tensor->count()});
  if (const auto* integers = std::get_if<Integers>(&found)) return Tensor::list(*integers);
  if (const auto* reals = std::get_if<Reals>(&found)) return cast(Tensor::list(*reals), DType::float32);
  if (const auto* texts = std::get_if<Texts>(&found)) return make_strings({std::ssize(*texts)}, *texts);
  if (const auto* integer = std::get_if<int64_t>(&found)) return Tensor::list<int64_t>({*integer});
  if (const auto* real = std::get_if<double>(&found)) return Tensor::list<float>({static_cast<float>(*real)});
  return make_strings({1}, Texts{std::get<std::string>(found)});
}

DType table_dtype(const Attributes& attributes, TableNames names) {
  const Attribute& found = required_table(attributes, names);
  if (const auto* tensor = std::get_if<Tensor>(&found)) return tensor->dtype();
  if (std::holds_alternative<Integers>(found) || std::holds_alternative<int64_t>(found)) return DType::int64;
  return std::holds_alternative<Reals>(found) || std::holds_alternative<double>(found) ? DType::float32
                                                                                       : DType::string;
}

int64_t table_size(const Attributes& attributes, TableNames names) {
  const Attribute* found = find_table(attributes, names);
  return found == nullptr ? 0 : entry_count(*found);
}

std::vector<float> float_table(const Attributes& attributes, std::string_view name) {
  const Reals reals = attributes.reals(name, Reals{});
  return {reals.begin(), reals.end()};
}

Dictionary::Dictionary(Tensor keys) : keys_(std::move(keys)) {
  int64_t place = 0;
  if (keys_.dtype() == DType::string) {
    for (std::string_view key : to_strings(keys_)) strings_[key] = place++;
  } else {
    for (int64_t key : number_keys(keys_, keys_.dtype())) numbers_[key] = place++;
  }
}

Integers Dictionary::places_of(const Tensor& values) const {
  const auto place_in = [&](const auto& places, auto key) {
    const auto found = places.find(key);
    return found == places.end() ? size() : found->second;
  };
  const bool has_strings = keys_.dtype() == DType::string;
  check(has_strings == (values.dtype() == DType::string), "it cannot look {} up among {}", values, keys_);
  if (!has_strings) {
    Integers places = number_keys(values, keys_.dtype());
    for (int64_t& place : places) place = place_in(numbers_, place);
    return places;
  }
  Integers places(values.count());
  constexpr double look_up_ns = 15;
  parallel_for(values.count(), look_up_ns, [&, texts = values.data<String>()](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) places[i] = place_in(strings_, view_of(texts[i]));
  });
  return places;
}

}  // namespace actorflow
