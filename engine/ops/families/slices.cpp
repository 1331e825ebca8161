// Operators that keep a regular part of a tensor.
#include "engine/ops/axes.hpp"
#include "engine/ops/copying.hpp"
#include "engine/ops/derivatives.hpp"
#include "engine/ops/indices.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/placing.hpp"

namespace actorflow {
namespace {

struct AxisSlice {
  size_t axis;
  Dim start, step, count;
};

// Resolves a bound that may count from the end, and clamps it to [low, high]. It takes care to keep a
// symbolic size recognisable, which `min` and `max` would hide.
Dim resolve_bound(Dim bound, Dim size, Dim low, Dim high) {
  if (bound == size) return high;
  if (!size.is_fixed() && bound.is_fixed()) {
    // Exporters write "to the end" as the largest integer of either width.
    if (bound.size() >= INT32_MAX) return high;
    if (bound.size() <= -INT32_MAX && high - low == size) return low;
    if (bound == 0 && high == size) return 0;
  }
  const Dim is_negative = min(max(0 - bound, 0), 1);
  const Dim position = bound + is_negative * size;
  return position == high ? high : min(max(position, low), high);
}

AxisSlice slice_axis(size_t axis, Dim size, Dim start, Dim end, Dim step) {
  check(step != 0, "a step is zero");
  if (!step.is_fixed()) return {axis, start, step, Dim::unknown(size.size())};
  const bool forward = step.size() > 0;
  const Dim low = forward ? 0 : -1, high = forward ? size : size - 1;
  start = resolve_bound(start, size, 0, high);
  end = resolve_bound(end, size, low, high);
  const Dim lower = forward ? start : end, upper = forward ? end : start;
  const Dim distance = lower == low || upper == high ? upper - lower : max(upper - lower, 0);
  // No axis is longer than this, and a longer step would overflow in the division.
  const Dim stride = min(forward ? step : 0 - step, max_tensor_bytes);
  return {axis, start, step, ceil_divide(distance, stride)};
}

std::vector<AxisSlice> axis_slices(const Operands& node, const Dims& dims) {
  const auto bounds = [&](std::string_view attribute, size_t port) {
    return node.opset() < 10 ? to_dims(node.attributes().integers(attribute)) : node.elements(port);
  };
  const Dims starts = bounds("starts", 1), ends = bounds("ends", 2);
  const Dims steps = node.has_input(4) ? node.elements(4) : Dims(starts.size(), 1);
  const Integers axes = distinct_axes(node.integers("axes", 3), starts.size(), dims.size());
  check(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
        "starts, ends, axes and steps must have one length");
  std::vector<AxisSlice> slices(axes.size());
  for (size_t i = 0; i < axes.size(); ++i)
    slices[i] = slice_axis(axes[i], dims[axes[i]], starts[i], ends[i], steps[i]);
  return slices;
}

void index_types(Site& site) {
  for (size_t port = 1; port < site.input_count(); ++port) require_indices(site, port);
}

Dims sliced_dims(const Site& site, Dims dims) {
  for (const AxisSlice& slice : axis_slices(site, dims)) dims[slice.axis] = slice.count;
  return dims;
}

void slice_shapes(Site& site) { site.set_dims(0, sliced_dims(site, site.dims(0))); }

// The part of a tensor that the node keeps.
struct Part {
  std::byte* first;
  Strides strides;
};

Part part_of(const Tensor& whole, const Call& call) {
  Part part{whole.bytes(), row_major_strides(whole.shape())};
  for (const AxisSlice& slice : axis_slices(call, to_dims(whole.shape()))) {
    part.first += slice.start.size() * part.strides[slice.axis] * size_of(whole.dtype());
    if (slice.count.size() > 1) part.strides[slice.axis] *= slice.step.size();
  }
  return part;
}

void slice(const Call& call) {
  Part part = part_of(call.input(0), call);
  copy_into(call.output(), part.first, std::move(part.strides));
}

void slice_gradient(Backward& b) {
  const auto list = [&](std::string_view attribute, size_t port) {
    return b.attributes().has(attribute) ? b.integers(b.attributes().integers(attribute)) : b.input(port);
  };
  b.give(0, b.op("SliceGradient", {b.gradient(), list("starts", 1), list("ends", 2), list("axes", 3),
                                   b.input(4), b.shape_of(b.input(0))}));
}

// SliceGradient has a Slice's inputs, and then the shape of the whole.
void unslice_shapes(Site& site) {
  const Dims whole = site.elements(5);
  site.set_dims(0, whole);
  const Dims part = sliced_dims(site, whole);
  check(may_equal(site.dims(0), part), "the gradient must have the shape {}", part);
}

void unslice(const Call& call) {
  const Tensor& gradient = call.input(0);
  call.output().fill_with_zeros();
  if (gradient.count() == 0) return;
  Part part = part_of(call.output(), call);
  copy_strided(part.first, std::move(part.strides), gradient.bytes(), row_major_strides(gradient.shape()),
               gradient.shape(), size_of(gradient.dtype()));
}

void slice_sharding(Placing& p) {
  const auto slices = axis_slices(p.site, p.site.dims(0));
  for (size_t axis = 0; axis < p.site.rank(0); ++axis) {
    if (std::ranges::count(slices, axis, &AxisSlice::axis) == 0) p.split_first(axis);
  }
  // Whole runs of an axis that is split are a slice of each rank's part.
  if (slices.size() != 1 || slices[0].step != 1 || !all_fixed(Dims{slices[0].start, slices[0].count})) return;
  Strategy& strategy = p.split_first(slices[0].axis);
  strategy.stride = slices[0].start.size();
  strategy.rewrite = [slice = slices[0]](OwnPart& part) {
    const auto own = [&](Dim bound) { return part.integers({bound.size() / part.ranks}).id; };
    part.node.opset = newest_opset;
    part.node.inputs = {part.node.inputs[0], own(slice.start), own(slice.start + slice.count),
                        part.integers({static_cast<int64_t>(slice.axis)}).id};
  };
}

void triangle_shapes(Site& site) {
  check(site.rank(0) >= 2, "the input must have at least 2 axes");
  rules::same_shape(site);
}

void triangle(const Call& call) {
  const Tensor &input = call.input(0), &output = call.output();
  const int64_t rows = input.shape()[input.rank() - 2], columns = input.shape().back();
  const int64_t diagonal = std::clamp(call.integer(1, 0), -rows, columns);
  const int64_t element_size = size_of(input.dtype()), row_bytes = columns * element_size;
  const bool upper = call.attributes().flag("upper", true);
  parallel_for(input.count() / columns, 5 + byte_copy_ns * row_bytes, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t cut =
          std::clamp<int64_t>(row % rows + diagonal + (upper ? 0 : 1), 0, columns) * element_size;
      const int64_t left = row * row_bytes, right = left + cut;
      const int64_t kept = upper ? right : left, kept_bytes = upper ? row_bytes - cut : cut;
      copy_bytes(output.bytes() + kept, input.bytes() + kept, kept_bytes);
      std::fill_n(output.bytes() + (upper ? left : right), row_bytes - kept_bytes, std::byte{});
    }
  });
}

void triangle_gradient(Backward& b) { b.give(0, b.op("Trilu", {b.gradient(), b.input(1)}, b.attributes())); }

const OperatorFamily gradients{"Gradients",
                               {
                                   {.name = "SliceGradient",
                                    .inputs = {6},
                                    .kind = Kind::moves_data,
                                    .dtypes = dtypes::all,
                                    .in_onnx = false,
                                    .types = index_types,
                                    .shapes = unslice_shapes,
                                    .compute = unslice},
                               }};

const OperatorFamily family{"Data movement",
                            {
                                {.name = "Slice",
                                 .inputs = {1, 5},
                                 .kind = Kind::moves_data,
                                 .dtypes = dtypes::all,
                                 .types = index_types,
                                 .shapes = slice_shapes,
                                 .compute = slice,
                                 .gradient = slice_gradient,
                                 .sharding = slice_sharding},
                                {.name = "Trilu",
                                 .inputs = {1, 2},
                                 .kind = Kind::moves_data,
                                 .dtypes = dtypes::all,
                                 .types = index_types,
                                 .shapes = triangle_shapes,
                                 .compute = triangle,
                                 .gradient = triangle_gradient},
                            }};

}  // namespace
}  // namespace actorflow
