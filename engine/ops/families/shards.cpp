// What tensor and context parallelism put between the collectives and a model's own operators. Each names its
// `group` and gives its `size`, and asks the rank that runs it for its place there.
#include "engine/mesh/shards.hpp"

#include "engine/check.hpp"
#include "engine/ops/backward.hpp"
#include "engine/ops/indices.hpp"
#include "engine/ops/own_operator.hpp"
#include "engine/ops/own_rank.hpp"
#include "engine/ops/placing.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

Attributes tensor_group(const Backward& b) {
  return {{"group", "tensor"}, {"size", b.attributes().integer("size")}};
}

// Tensor-parallel ranks compute one loss between them, and each has the whole gradient of a tensor that they
// all hold. Context-parallel ranks each have a summand of the loss, and so of such a gradient.
bool share_a_loss(const Backward& b) { return b.attributes().text("group", "tensor") == "tensor"; }

Operator fan_out() {
  return {.name = "FanOut",
          .kind = Kind::view,
          .dtypes = dtypes::all,
          .in_onnx = false,
          .shapes = rules::same_shape,
          .compute = [](const Call& call) { call.output().copy_from(call.input(0)); },
          .gradient = [](Backward& b) { b.give(0, b.op("AllReduce", {b.gradient()}, tensor_group(b))); }};
}

// Makes a partial sum of a tensor that every rank has.
Operator count_once() {
  return by_rank({.name = "CountOnce",
                  .dtypes = dtypes::all,
                  .shapes = rules::same_shape,
                  .compute =
                      [](const Call& call) {
                        if (own_place(call) == 0) {
                          call.output().copy_from(call.input(0));
                        } else {
                          call.output().fill_with_zeros();
                        }
                      },
                  .gradient =
                      [](Backward& b) {
                        b.give(0, share_a_loss(b) ? b.gradient()
                                                  : b.op("CountOnce", {b.gradient()}, b.attributes()));
                      }});
}

size_t split_axis(const Site& site, size_t port) {
  return resolve_axis(split_in(site.attributes()).axis, site.rank(port));
}

void take_shapes(Site& site) {
  Dims dims = site.dims(0);
  Dim& size = dims[split_axis(site, 0)];
  check(!size.is_fixed() || size.size() % rank_count(site) == 0,
        "a length of {} cannot be split over {} ranks; pad it to a multiple of that", size, rank_count(site));
  size = exact_divide(size, rank_count(site));
  site.set_dims(0, std::move(dims));
}

void take(const Call& call) {
  copy_shard(call.output(), call.input(0), split_in(call.attributes()), own_place(call), rank_count(call));
}

void take_gradient(Backward& b) {
  if (!share_a_loss(b)) return b.give(0, b.op("PadShard", {b.gradient()}, b.attributes()));
  b.give(0, b.op("JoinShards", {b.op("AllGather", {b.gradient()}, tensor_group(b)), b.gradient()},
                 b.attributes()));
}

// Tensor parallelism may split any other axis of what context-parallel ranks exchange.
void split_other_axes(Placing& p) {
  for (size_t axis = 0; axis < p.site.rank(0); ++axis) {
    if (axis != split_axis(p.site, 0)) p.split_first(axis);
  }
}

void whole_shapes(Site& site) {
  Dims dims = site.dims(0);
  Dim& size = dims[split_axis(site, 0)];
  size = size * rank_count(site);
  site.set_dims(0, std::move(dims));
}

// The own part in its place in the whole, among zeros.
void pad(const Call& call) {
  call.output().fill_with_zeros();
  paste_shard(call.output(), call.input(0), split_in(call.attributes()), own_place(call), rank_count(call));
}

// Every rank's part of a whole, stacked.
void stack_shapes(Site& site) {
  take_shapes(site);
  Dims dims = *site.output().dims;
  dims.insert(dims.begin(), rank_count(site));
  site.set_dims(0, std::move(dims));
}

void stack(const Call& call) {
  const Tensor& stacked = call.output();
  const int count = rank_count(call);
  for (int index = 0; index < count; ++index) {
    const Tensor part(stacked.form(), Shape(stacked.shape().begin() + 1, stacked.shape().end()),
                      stacked.bytes() + index * (stacked.byte_size() / count));
    copy_shard(part, call.input(0), split_in(call.attributes()), index, count);
  }
}

// An all-gather and a reduce-scatter along an axis, each the other's gradient. They have no kernel, and
// become the plain collectives once the graph is differentiated (engine/train/shard_exchanges.hpp).
Operator exchange(const char* name, void (*shapes)(Site&), const char* gradient) {
  Operator op = own(name, {1}, {1}, shapes);
  op.kind = Kind::collective;
  op.gradient = [gradient](Backward& b) { b.give(0, b.op(gradient, {b.gradient()}, b.attributes())); };
  op.sharding = split_other_axes;
  return op;
}

// Input 0 is every rank's part, stacked. Input 1 is the own one again, which takes the gradient with no
// exchange.
void join_shapes(Site& site) {
  Dims dims = site.dims(1), stacked = dims;
  stacked.insert(stacked.begin(), rank_count(site));
  check(may_equal(site.dims(0), stacked), "it needs a part from each rank");
  Dim& size = dims[split_axis(site, 1)];
  size = size * rank_count(site);
  site.set_dims(0, std::move(dims));
}

void join(const Call& call) {
  const Tensor& stacked = call.input(0);
  const int count = rank_count(call);
  for (int index = 0; index < count; ++index) {
    const Tensor part(stacked.form(), call.input(1).shape(),
                      stacked.bytes() + index * (stacked.byte_size() / count));
    paste_shard(call.output(), part, split_in(call.attributes()), index, count);
  }
}

void join_gradient(Backward& b) {
  b.give_nothing(0);
  b.give(1, b.op("TakeShard", {b.gradient()}, b.attributes()));
}

// In a list of sizes, -1, 0 and 1 may stand for another tensor's, so they are never divided.
Dims scaled_sizes(const Operands& node) {
  Dims sizes = node.elements(0);
  Dim& size = sizes[resolve_axis(node.attributes().integer("position"), sizes.size())];
  size = size * node.attributes().integer("factor", 1);
  if (size.size() > 1) size = exact_divide(size, node.attributes().integer("divisor", 1));
  return sizes;
}

Operator scale_size() {
  return {.name = "ScaleSize",
          .dtypes = {DType::int64},
          .in_onnx = false,
          .shapes =
              [](Site& site) {
                rules::same_shape(site);
                if (site.input(0).value) site.set_elements(0, scaled_sizes(site));
              },
          .compute =
              [](const Call& call) {
                std::ranges::copy(to_shape(scaled_sizes(call)), call.output().data<int64_t>());
              }};
}

// For a table of `rows` rows that is split between the ranks: each index into the own part, or 0 where
// another rank has the row, and whether it is the own.
void find_own_rows(const Call& call) {
  const int64_t rows = call.attributes().integer("rows"), count = rank_count(call), own = own_place(call);
  const int64_t run = run_length(split_in(call.attributes()), rows), share = run / count;
  for (int64_t at = 0; int64_t row : resolve_indices(call.input(0), rows)) {
    const bool is_own = row % run / share == own;
    call.output(0).data<int64_t>()[at] = is_own ? row / run * share + row % share : 0;
    call.output(1).data<bool>()[at++] = is_own;
  }
}

Operator own_rows() {
  return by_rank({.name = "OwnRows",
                  .outputs = {2},
                  .dtypes = {DType::int32, DType::int64},
                  .types =
                      [](Site& site) {
                        site.set_dtype(0, DType::int64);
                        site.set_dtype(1, DType::boolean);
                      },
                  .shapes =
                      [](Site& site) {
                        for (size_t port : {0, 1}) site.set_dims(port, site.dims(0));
                      },
                  .compute = find_own_rows});
}

const OperatorFamily family{
    "Tensor parallelism",
    {
        fan_out(),
        count_once(),
        by_rank({.name = "TakeShard",
                 .dtypes = dtypes::all,
                 .shapes = take_shapes,
                 .compute = take,
                 .gradient = take_gradient,
                 .sharding = split_other_axes}),
        by_rank({.name = "PadShard", .dtypes = dtypes::all, .shapes = whole_shapes, .compute = pad}),
        {.name = "StackShards",
         .dtypes = dtypes::all,
         .in_onnx = false,
         .shapes = stack_shapes,
         .compute = stack},
        exchange("GatherShards", whole_shapes, "ScatterShards"),
        exchange("ScatterShards", take_shapes, "GatherShards"),
        {.name = "JoinShards",
         .inputs = {2},
         .dtypes = dtypes::all,
         .in_onnx = false,
         .types = rules::same_dtypes,
         .shapes = join_shapes,
         .compute = join,
         .gradient = join_gradient},
        scale_size(),
        own_rows(),
    }};

}  // namespace
}  // namespace actorflow
