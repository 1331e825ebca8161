// Operators that change a tensor's shape and leave its elements alone, and those that read the shape.
#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/backward.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/placing.hpp"

namespace actorflow {
namespace {

Operator view(
    std::string name, Arity inputs, std::function<void(Site&)> shapes,
    void (*sharding)(Placing&) = [](Placing& p) { rules::split_view(p); }) {
  return {.name = std::move(name),
          .inputs = inputs,
          .kind = Kind::view,
          .dtypes = dtypes::all,
          .shapes = std::move(shapes),
          .compute = [](const Call& call) { call.output().copy_from(call.input(0)); },
          .gradient = [](Backward& b) { b.give(0, b.reshape_like(b.gradient(), b.input(0))); },
          .sharding = sharding};
}

Operator identity() {
  Operator op = view("Identity", {1}, [](Site& site) {
    site.outputs[0].item_dims = site.input(0).item_dims;
    rules::same_shape(site);
  });
  op.dtypes = op.dtypes | dtypes::containers;
  return op;
}

// A size that turns out to be 0 copies the input's, and with a -1 to take up the difference nothing fails.
void forget_possible_copies(Dims& dims, const Dims& input) {
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const bool is_same = axis < input.size() && dims[axis] == input[axis];
    if (!dims[axis].is_fixed() && !is_same) dims[axis] = Dim::unknown(dims[axis].size());
  }
}

void reshape_shapes(Site& site) {
  const bool zero_copies = !site.attributes().flag("allowzero");
  const Dims wanted = site.elements(1);
  const auto& input = site.input(0).dims;
  Dims dims = wanted;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    // One that is nominally -1 or 0 is no size, and says nothing about the result's.
    if (!dims[axis].is_fixed() && dims[axis].size() <= 0) dims[axis] = Dim::unknown();
    if (dims[axis] != 0 || !zero_copies) continue;
    check(!input || axis < input->size(), "shape {} copies an axis that the input lacks", wanted);
    dims[axis] = input ? (*input)[axis] : Dim::unknown();
  }
  check(std::ranges::count(dims, Dim(-1)) <= 1, "shape {} has more than one -1", wanted);
  const Dim count = input ? product(*input) : Dim::unknown();
  if (const auto open = std::ranges::find(dims, Dim(-1)); open != dims.end()) {
    *open = 1;
    const Dim rest = product(dims);
    check(rest != 0, "the -1 in shape {} is ambiguous beside an empty axis", wanted);
    *open = exact_divide(count, rest);
    if (zero_copies && !open->is_fixed() && std::ranges::count(wanted, false, &Dim::is_fixed) > 0)
      forget_possible_copies(dims, input.value_or(Dims{}));
  }
  check(may_equal(product(dims), count), "shape {} does not hold its {} elements", wanted, count);
  site.set_dims(0, std::move(dims));
}

void flatten_shapes(Site& site) {
  const Dims dims = site.dims(0);
  const bool at_end = site.attributes().integer("axis", 1) == std::ssize(dims);
  const size_t axis = at_end ? dims.size() : site.axis(1);
  site.set_dims(0, {product(std::span(dims).first(axis)), product(std::span(dims).subspan(axis))});
}

void squeeze_shapes(Site& site) {
  const Dims dims = site.dims(0);
  const Integers axes = site.integers("axes", 1).value_or(Integers{});
  if (axes.empty() && !all_fixed(dims)) return;
  std::vector<bool> chosen(dims.size());
  for (int64_t axis : axes) chosen[resolve_axis(axis, dims.size())] = true;
  Dims kept;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    check(!chosen[axis] || may_equal(dims[axis], 1), "axis {} does not have size 1", axis);
    if (axes.empty() ? dims[axis] != 1 : !chosen[axis]) kept.push_back(dims[axis]);
  }
  site.set_dims(0, std::move(kept));
}

void unsqueeze_shapes(Site& site) {
  Dims dims = site.dims(0);
  auto axes = site.integers("axes", 1);
  check(axes.has_value(), "it has no axes");
  for (int64_t& axis : *axes) axis = static_cast<int64_t>(resolve_axis(axis, dims.size() + axes->size()));
  std::ranges::sort(*axes);
  check(std::ranges::adjacent_find(*axes) == axes->end(), "axes {} repeat", *axes);
  for (int64_t axis : *axes) dims.insert(dims.begin() + axis, 1);
  site.set_dims(0, std::move(dims));
}

// With no axes, it would also drop one of which a rank has a single place.
void squeeze_sharding(Placing& p) {
  if (!p.site.integers("axes", 1).value_or(Integers{}).empty()) rules::split_view(p);
}

Dims selected_sizes(const Operands& node) {
  const Dims dims = node.dims(0);
  const auto rank = std::ssize(dims);
  const auto position = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = position(node.attributes().integer("start", 0));
  const int64_t end = position(node.attributes().integer("end", rank));
  return {dims.begin() + start, dims.begin() + std::max(start, end)};
}

const OperatorFamily family{
    "Shapes and views",
    {
        identity(),
        view("Reshape", {2}, reshape_shapes, [](Placing& p) { rules::split_view(p, 1); }),
        view("Flatten", {1}, flatten_shapes),
        view("Squeeze", {1, 2}, squeeze_shapes, squeeze_sharding),
        view("Unsqueeze", {1, 2}, unsqueeze_shapes),
        {.name = "Shape",
         .kind = Kind::reads_shape,
         .dtypes = dtypes::all,
         .types = rules::yields(DType::int64),
         .shapes =
             [](Site& site) {
               const Dims sizes = selected_sizes(site);
               site.set_dims(0, {std::ssize(sizes)});
               site.set_elements(0, sizes);
             },
         .compute =
             [](const Call& call) {
               std::ranges::copy(to_shape(selected_sizes(call)), call.output().data<int64_t>());
             }},
        {.name = "Size",
         .kind = Kind::reads_shape,
         .dtypes = dtypes::all,
         .types = rules::yields(DType::int64),
         .shapes =
             [](Site& site) {
               site.set_dims(0, {});
               site.set_elements(0, {product(site.dims(0))});
             },
         .compute = [](const Call& call) { *call.output().data<int64_t>() = call.input(0).count(); }},
    }};

}  // namespace
}  // namespace actorflow
