// Sequences of tensors, and optionals.
#include <numeric>

#include "engine/check.hpp"
#include "engine/ops/copying.hpp"
#include "engine/ops/indices.hpp"
#include "engine/ops/items.hpp"
#include "engine/ops/operator.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/containers.hpp"
#include "engine/tensor/strings.hpp"

namespace actorflow {
namespace {

// The dtype of the tensors in input 0.
DType sequence_item(const Operands& node) {
  check(is_sequence(node.dtype(0)) && !holds_maps(node.dtype(0)), "input 0 must be a sequence of tensors");
  return item_dtype(node.dtype(0));
}

void set_container(Site& site, DType dtype, std::optional<Dims> item_dims) {
  site.outputs[0] = container_facts(dtype, std::move(item_dims));
}

// A position may count from the end. Only an insertion may name the place after the last item.
int64_t position_in(const Call& call, size_t port, int64_t length, bool may_append) {
  const int64_t position = call.integer(port, may_append ? length : -1);
  check(position >= -length && position < length + (may_append ? 1 : 0),
        "position {} is out of range for a sequence of {}", position, length);
  return position < 0 ? position + length : position;
}

std::vector<Tensor> input_items(const Call& call) { return contents_of(call.input(0)); }

void set_items(const Call& call, std::vector<Tensor> items) {
  contents_of(call.output())
      .swap(contents_of(make_sequence(item_dtype(call.output().dtype()), std::move(items))));
}

void construct_shapes(Site& site) {
  rules::same_dtypes(site);
  std::optional<Dims> dims = site.input(0).dims;
  for (size_t port = 1; port < site.input_count(); ++port) dims = common_dims(dims, site.input(port).dims);
  check(!is_container(site.dtype(0)), "its inputs must be tensors");
  set_container(site, sequence_of(site.dtype(0)), std::move(dims));
}

void construct(const Call& call) {
  std::vector<Tensor> items;
  for (const Tensor* input : call.inputs()) items.push_back(*input);
  set_items(call, std::move(items));
}

void insert_shapes(Site& site) {
  check(site.dtype(1) == sequence_item(site), "a {} cannot hold {}", site.dtype(0), site.dtype(1));
  require_indices(site, 2);
  set_container(site, site.dtype(0), common_dims(site.input(0).item_dims, site.input(1).dims));
}

void insert(const Call& call) {
  std::vector<Tensor> items = input_items(call);
  items.insert(items.begin() + position_in(call, 2, std::ssize(items), true), call.input(1));
  set_items(call, std::move(items));
}

void erase_shapes(Site& site) {
  require_indices(site, 1);
  set_container(site, sequence_of(sequence_item(site)), site.input(0).item_dims);
}

void erase(const Call& call) {
  std::vector<Tensor> items = input_items(call);
  items.erase(items.begin() + position_in(call, 1, std::ssize(items), false));
  set_items(call, std::move(items));
}

void at_shapes(Site& site) {
  require_indices(site, 1);
  sequence_item(site);
  site.outputs[0] = item_facts(site.input(0));
}

void at(const Call& call) {
  const auto items = items_of(call.input(0));
  call.set_output(0, items[position_in(call, 1, std::ssize(items), false)]);
}

void length_shapes(Site& site) {
  sequence_item(site);
  site.outputs[0] = {DType::int64, Dims{}};
}

bool drops_split_axis(const Operands& node) {
  return !node.has_input(1) && !node.attributes().flag("keepdims", true);
}

void split_shapes(Site& site) {
  require_indices(site, 1);
  set_container(site, sequence_of(site.dtype(0)), std::nullopt);
  if (!site.input(0).dims) return;
  Dims dims = site.dims(0);
  const size_t axis = site.axis(0);
  dims[axis] = site.has_input(1) ? Dim::unknown() : 1;
  if (drops_split_axis(site)) dims.erase(dims.begin() + axis);
  site.outputs[0].item_dims = std::move(dims);
}

Integers piece_sizes(const Call& call, int64_t total) {
  if (call.has_input(1) && call.rank(1) != 0) {
    Integers sizes = call.integers(1);
    check(std::ranges::all_of(sizes, [&](int64_t size) { return size >= 0 && size <= total; }) &&
              std::reduce(sizes.begin(), sizes.end()) == total,
          "sizes {} do not add up to {}", sizes, total);
    return sizes;
  }
  const int64_t size = call.integer(1, 1);
  check(size > 0, "the size of its pieces is {}", size);
  Integers sizes(total / size, size);
  if (total % size != 0) sizes.push_back(total % size);
  return sizes;
}

void split(const Call& call) {
  const Tensor& whole = call.input(0);
  const size_t axis = call.axis(0);
  const Strides strides = row_major_strides(whole.shape());
  std::vector<Tensor> pieces;
  int64_t start = 0;
  for (int64_t size : piece_sizes(call, whole.shape()[axis])) {
    Shape shape = whole.shape();
    shape[axis] = size;
    const Tensor piece(whole.dtype(), shape);
    copy_into(piece, whole.bytes() + start * strides[axis] * size_of(whole.dtype()), strides);
    own_strings(piece);
    if (drops_split_axis(call)) shape.erase(shape.begin() + axis);
    pieces.push_back(piece.reshaped(std::move(shape)));
    start += size;
  }
  set_items(call, std::move(pieces));
}

void concat_shapes(Site& site) {
  sequence_item(site);
  auto& dims = (site.outputs[0] = item_facts(site.input(0))).dims;
  const int64_t axis = site.attributes().integer("axis");
  if (!dims) return;
  if (site.attributes().flag("new_axis"))
    dims->insert(dims->begin() + resolve_axis(axis, dims->size() + 1), 1);
  (*dims)[resolve_axis(axis, dims->size())] = Dim::unknown();
}

void concat(const Call& call) {
  const auto items = items_of(call.input(0));
  check(!items.empty(), "the sequence is empty");
  const bool stacks = call.attributes().flag("new_axis");
  const size_t rank = items[0].rank() + (stacks ? 1 : 0),
               axis = resolve_axis(call.attributes().integer("axis"), rank);
  const auto shape_of = [&](const Tensor& item) {
    check(item.rank() == items[0].rank(), "it cannot join {} and {}", items[0], item);
    Shape shape = item.shape();
    if (stacks) shape.insert(shape.begin() + axis, 1);
    return shape;
  };
  Shape joined = shape_of(items[0]);
  joined[axis] = 0;
  for (const Tensor& item : items) {
    Shape shape = shape_of(item);
    shape[axis] = joined[axis] += shape[axis];
    check(shape == joined, "it cannot join {} and {}", items[0], item);
  }
  const Tensor whole(items[0].dtype(), joined);
  const Strides strides = row_major_strides(joined);
  const int64_t element_size = size_of(whole.dtype());
  for (int64_t start = 0; const Tensor& item : items) {
    const Shape shape = shape_of(item);
    copy_strided(whole.bytes() + start * strides[axis] * element_size, strides, item.bytes(),
                 row_major_strides(shape), shape, element_size);
    start += shape[axis];
  }
  call.set_output(0, whole);
}

void optional_shapes(Site& site) {
  if (site.has_input(0)) {
    const Facts& value = site.input(0);
    return set_container(site, optional_of(value.dtype),
                         is_container(value.dtype) ? value.item_dims : value.dims);
  }
  const auto dtype = dtype_named(site.attributes().text("type"));
  check(dtype.has_value(), "attribute 'type' names no type");
  set_container(site, optional_of(*dtype), std::nullopt);
}

void wrap(const Call& call) {
  call.set_output(
      0, make_optional(item_dtype(call.output().dtype()), call.has_input(0) ? call.input(0) : Tensor()));
}

// These two also take a value that is not optional.
void has_element(const Call& call) {
  *call.output().data<bool>() =
      call.has_input(0) && (!is_optional(call.dtype(0)) || !items_of(call.input(0)).empty());
}

void element_shapes(Site& site) {
  const Facts& input = site.input(0);
  site.outputs[0] = is_optional(input.dtype)
                        ? item_facts(input)
                        : Facts{.dtype = input.dtype, .dims = input.dims, .item_dims = input.item_dims};
}

void get_element(const Call& call) {
  const DType dtype = is_optional(call.dtype(0)) ? item_dtype(call.dtype(0)) : call.dtype(0);
  const Tensor value = with_optionality(call.input(0), dtype);
  call.set_output(0, value.owner() ? value : value.clone());
}

// As a part of the engine's machinery it is never folded, so no container is ever a constant.
Operator container_op(std::string name, Arity inputs, DTypeSet dtypes, decltype(Operator::shapes) shapes,
                      decltype(Operator::compute) compute) {
  return {.name = std::move(name),
          .inputs = inputs,
          .kind = Kind::runtime,
          .dtypes = dtypes,
          .shapes = std::move(shapes),
          .compute = std::move(compute)};
}

constexpr DTypeSet anything = dtypes::all | dtypes::containers;

const OperatorFamily family{
    "Sequences and optionals",
    {
        container_op(
            "SequenceEmpty", {0}, {},
            [](Site& site) {
              const int64_t code = site.attributes().integer("dtype", onnx_code(DType::float32));
              set_container(site, sequence_of(dtype_from_onnx(code)), std::nullopt);
            },
            [](const Call& call) { set_items(call, {}); }),
        container_op("SequenceConstruct", {1, Arity::any}, dtypes::all, construct_shapes, construct),
        container_op("SequenceInsert", {2, 3}, anything, insert_shapes, insert),
        container_op("SequenceErase", {1, 2}, anything, erase_shapes, erase),
        container_op("SequenceAt", {2}, anything, at_shapes, at),
        container_op(
            "SequenceLength", {1}, anything, length_shapes,
            [](const Call& call) { *call.output().data<int64_t>() = std::ssize(items_of(call.input(0))); }),
        container_op("SplitToSequence", {1, 2}, dtypes::all, split_shapes, split),
        container_op("ConcatFromSequence", {1}, anything, concat_shapes, concat),
        container_op("Optional", {0, 1}, anything, optional_shapes, wrap),
        container_op(
            "OptionalHasElement", {0, 1}, anything,
            [](Site& site) { site.outputs[0] = {DType::boolean, Dims{}}; }, has_element),
        container_op("OptionalGetElement", {1}, anything, element_shapes, get_element),
    }};

}  // namespace
}  // namespace actorflow
