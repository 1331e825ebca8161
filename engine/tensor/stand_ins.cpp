#include "engine/tensor/stand_ins.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/containers.hpp"

namespace actorflow {
namespace {

void join_parts(std::map<std::string, Tensor>& tensors, const std::string& name, DType dtype) {
  if (is_optional(dtype)) {
    join_parts(tensors, name, item_dtype(dtype));
    if (tensors.contains(name)) tensors[name] = with_optionality(tensors[name], dtype);
  } else if (!is_container(dtype) || tensors.contains(name)) {
    return;
  } else if (holds_maps(dtype)) {
    const auto keys = tensors.extract(name + ".keys"), values = tensors.extract(name + ".values");
    check(keys.empty() == values.empty(), "input '{0}' needs both {0}.keys and {0}.values", name);
    if (!keys.empty()) tensors[name] = make_maps(keys.mapped(), values.mapped());
  } else {
    std::vector<Tensor> items;
    while (const auto item = tensors.extract(fmt::format("{}.{}", name, items.size())))
      items.push_back(item.mapped());
    if (!items.empty()) tensors[name] = make_sequence(item_dtype(dtype), std::move(items));
  }
}

bool stands_for(DType given, DType dtype) {
  return (given == DType::int8 && (dtype == DType::int4 || dtype == DType::int2)) ||
         (given == DType::uint8 && (dtype == DType::uint4 || dtype == DType::uint2)) ||
         (given == DType::float32 && dtypes::small_floats.contains(dtype));
}

}  // namespace

void resolve_stand_ins(std::map<std::string, Tensor>& inputs, const std::string& name, DType dtype) {
  join_parts(inputs, name, dtype);
  const auto input = inputs.find(name);
  if (input == inputs.end() || !stands_for(input->second.dtype(), dtype)) return;
  const Tensor narrow = cast(input->second, dtype);
  const auto is_same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  check(std::ranges::equal(to_reals(narrow), to_reals(input->second), is_same),
        "input '{}' has values that {} cannot hold", name, dtype);
  input->second = narrow;
}

}  // namespace actorflow
