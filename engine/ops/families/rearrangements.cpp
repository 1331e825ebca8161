// Operators that reorder or repeat a tensor's elements.
#include "engine/ops/axes.hpp"
#include "engine/ops/copying.hpp"
#include "engine/ops/derivatives.hpp"
#include "engine/ops/indices.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/placing.hpp"
#include "engine/ops/transposition.hpp"

namespace actorflow {

Integers transpose_permutation(const Operands& node) {
  const size_t rank = node.rank(0);
  Integers reversed(rank);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  Integers permutation = node.attributes().integers("perm", std::move(reversed));
  check(permutation.size() == rank, "perm {} does not list all {} axes", permutation, rank);
  return distinct_axes(std::move(permutation), rank, rank);
}

namespace {

template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Integers& permutation) {
  std::vector<T> result(items.size());
  std::ranges::transform(permutation, result.begin(), [&](int64_t axis) { return items[axis]; });
  return result;
}

// Walks `shape` in row-major order over the output, and by `strides` over the input.
void rearrange(const Call& call, const Shape& shape, Strides strides) {
  copy_strided(call.output().bytes(), row_major_strides(shape), call.input(0).bytes(), std::move(strides),
               shape, size_of(call.dtype(0)));
}

// Transposes the input as if it had `shape`.
void transpose_as(const Call& call, const Shape& shape, const Integers& permutation) {
  rearrange(call, permuted(shape, permutation), permuted(row_major_strides(shape), permutation));
}

void transpose_shapes(Site& site) { site.set_dims(0, permuted(site.dims(0), transpose_permutation(site))); }

void transpose(const Call& call) { transpose_as(call, call.input(0).shape(), transpose_permutation(call)); }

void transpose_gradient(Backward& b) {
  const Integers permutation = transpose_permutation(b.site());
  Integers inverse(permutation.size());
  for (int64_t place = 0; int64_t axis : permutation) inverse[axis] = place++;
  b.give(0, b.op("Transpose", {b.gradient()}, {{"perm", inverse}}));
}

void expand_shapes(Site& site) { site.set_dims(0, broadcast(site.dims(0), site.elements(1))); }

void expand(const Call& call) {
  rearrange(call, call.output().shape(), broadcast_strides(call.input(0).shape(), call.output().shape()));
}

void expand_gradient(Backward& b) { b.give_broadcast(0, b.gradient()); }

void tile_shapes(Site& site) {
  Dims dims = site.dims(0);
  const Dims repeats = site.elements(1);
  check(repeats.size() == dims.size(), "repeats {} must have one number for each axis", repeats);
  for (size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = dims[axis] * repeats[axis];
  site.set_dims(0, std::move(dims));
}

void tile(const Call& call) {
  const Shape& sizes = call.input(0).shape();
  const Strides steps = row_major_strides(sizes);
  Shape shape;
  Strides strides;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    shape.insert(shape.end(), {call.output().shape()[axis] / sizes[axis], sizes[axis]});
    strides.insert(strides.end(), {0, steps[axis]});
  }
  rearrange(call, shape, std::move(strides));
}

void tile_gradient(Backward& b) {
  const Symbol x = b.input(0), sizes = joined_sizes({b.cast(b.input(1), DType::int64), b.shape_of(x)});
  Integers interleaving, copies;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    interleaving.insert(interleaving.end(), {axis, x.rank() + axis});
    copies.push_back(2 * axis);
  }
  const Symbol shape = applied("Gather", sizes, b.integers(interleaving));
  b.give(0, b.sum(b.op("Reshape", {b.gradient(), shape}, {{"allowzero", 1}}), copies));
}

int64_t block_size(const Operands& node) {
  const int64_t block = node.attributes().integer("blocksize");
  check(block > 0, "blocksize {} must be positive", block);
  check(node.rank(0) == 4, "the input must have 4 axes");
  return block;
}

Dim whole_blocks(Dim size, Dim block) {
  check(!size.is_fixed() || size.size() % block.size() == 0, "size {} is not a multiple of {}", size, block);
  return exact_divide(size, block);
}

void depth_to_space_shapes(Site& site) {
  const Dim block = block_size(site);
  const Dims dims = site.dims(0);
  site.set_dims(0, {dims[0], whole_blocks(dims[1], block * block), dims[2] * block, dims[3] * block});
}

bool has_channels_innermost(const Operands& node) {
  return node.attributes().choice("mode", {"DCR", "CRD"}) == 0;
}

void depth_to_space(const Call& call) {
  const int64_t block = block_size(call), channels = call.output().shape()[1];
  const Shape& in = call.input(0).shape();
  if (has_channels_innermost(call)) {
    transpose_as(call, {in[0], block, block, channels, in[2], in[3]}, {0, 3, 4, 1, 5, 2});
  } else {
    transpose_as(call, {in[0], channels, block, block, in[2], in[3]}, {0, 1, 4, 2, 5, 3});
  }
}

void depth_to_space_gradient(Backward& b) {
  const int64_t block = block_size(b.site());
  const Symbol g = b.gradient(), deep = b.op("SpaceToDepth", {g}, {{"blocksize", block}});
  if (has_channels_innermost(b.site())) return b.give(0, deep);
  const Symbol shape = joined_sizes({b.integers({0, block * block}), axis_size(g, 1), b.integers({-1})});
  const Symbol swapped =
      b.op("Transpose", {applied("Reshape", deep, shape)}, {{"perm", Integers{0, 2, 1, 3}}});
  b.give(0, b.reshape_like(swapped, b.input(0)));
}

void space_to_depth_shapes(Site& site) {
  const Dim block = block_size(site);
  const Dims dims = site.dims(0);
  site.set_dims(
      0, {dims[0], dims[1] * block * block, whole_blocks(dims[2], block), whole_blocks(dims[3], block)});
}

void space_to_depth(const Call& call) {
  const int64_t block = block_size(call);
  const Shape& in = call.input(0).shape();
  transpose_as(call, {in[0], in[1], in[2] / block, block, in[3] / block, block}, {0, 3, 5, 1, 2, 4});
}

void space_to_depth_gradient(Backward& b) {
  b.give(0, b.op("DepthToSpace", {b.gradient()}, {{"blocksize", block_size(b.site())}}));
}

size_t batch_axis(const Operands& node) {
  const int64_t batch = node.attributes().integer("batch_axis", 1),
                time = node.attributes().integer("time_axis", 0);
  check((batch == 0 && time == 1) || (batch == 1 && time == 0), "batch_axis and time_axis must be 0 and 1");
  check(node.rank(0) >= 2, "the input must have at least 2 axes");
  return batch;
}

void reverse_sequence_shapes(Site& site) {
  check(may_equal(site.dims(1), Dims{site.dims(0)[batch_axis(site)]}),
        "it needs one length for each sequence");
  rules::same_shape(site);
}

void reverse_sequence(const Call& call) {
  const Tensor &input = call.input(0), &output = call.output();
  const size_t batch = batch_axis(call), time = 1 - batch;
  const int64_t steps = input.shape()[time], element_size = size_of(input.dtype());
  const Strides strides = row_major_strides(input.shape());
  const int64_t step_bytes = strides[time] * element_size, row_bytes = strides[1] * element_size;
  const Integers lengths = call.integers(1);
  for (int64_t length : lengths)
    check(length >= 0 && length <= steps, "length {} is not in [0, {}]", length, steps);
  parallel_for(std::ssize(lengths), byte_copy_ns * steps * row_bytes, [&](int64_t begin, int64_t end) {
    for (int64_t sequence = begin; sequence < end; ++sequence) {
      const int64_t first = sequence * strides[batch] * element_size, length = lengths[sequence];
      for (int64_t step = 0; step < steps; ++step) {
        const int64_t source = step < length ? length - 1 - step : step;
        copy_bytes(output.bytes() + first + step * step_bytes, input.bytes() + first + source * step_bytes,
                   row_bytes);
      }
    }
  });
}

void reverse_sequence_gradient(Backward& b) {
  b.give(0, b.op("ReverseSequence", {b.gradient(), b.input(1)}, b.attributes()));
}

void transpose_sharding(Placing& p) {
  for (size_t axis = 0; int64_t source : transpose_permutation(p.site))
    p.split({ShardedAxis::input(0, source), ShardedAxis::output(0, axis++)});
}

void expand_sharding(Placing& p) {
  const size_t rank = p.output_dims().size(), listed = p.site.elements(1).size();
  for (size_t axis = 0; axis < rank; ++axis) {
    Strategy& strategy = p.split_broadcast({ShardedAxis::output(0, axis)}, axis, {0});
    if (axis + listed >= rank)
      strategy.rewrite = [position = axis + listed - rank](OwnPart& part) { part.divide_size(1, position); };
  }
}

void tile_sharding(Placing& p) {
  for (size_t axis = 0; axis < p.site.rank(0); ++axis) p.split_first(axis);
}

Operator rearrangement(std::string name, size_t inputs, void (*shapes)(Site&), void (*compute)(const Call&),
                       void (*gradient)(Backward&), void (*sharding)(Placing&) = nullptr) {
  return {.name = std::move(name),
          .inputs = {inputs},
          .kind = Kind::moves_data,
          .dtypes = dtypes::all,
          .types = [](Site& site) { require_indices(site, 1); },
          .shapes = shapes,
          .compute = compute,
          .gradient = gradient,
          .sharding = sharding};
}

const OperatorFamily family{
    "Data movement",
    {
        rearrangement("Transpose", 1, transpose_shapes, transpose, transpose_gradient, transpose_sharding),
        rearrangement("Expand", 2, expand_shapes, expand, expand_gradient, expand_sharding),
        rearrangement("Tile", 2, tile_shapes, tile, tile_gradient, tile_sharding),
        rearrangement("DepthToSpace", 1, depth_to_space_shapes, depth_to_space, depth_to_space_gradient),
        rearrangement("SpaceToDepth", 1, space_to_depth_shapes, space_to_depth, space_to_depth_gradient),
        rearrangement("ReverseSequence", 2, reverse_sequence_shapes, reverse_sequence,
                      reverse_sequence_gradient),
    }};

}  // namespace
}  // namespace actorflow
