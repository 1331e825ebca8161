// The steps of batch normalisation in training, which engine/ops/batch_sums.hpp sets out.
#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/backward.hpp"
#include "engine/ops/batch_sums.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/required_dims.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

Dim channels_of(const Site& site) {
  check(site.rank(0) >= 2, "the input needs a batch axis and a channel axis");
  return site.dims(0)[1];
}

// Checks the first three inputs, which most of these operators share, and those that are like x.
Dim check_operands(const Site& site, std::initializer_list<size_t> like_x) {
  const Dim channels = channels_of(site);
  require_dims(site, 1, {3, channels});
  require_dims(site, 2, {channels});
  for (size_t port : like_x) {
    site.require_same_dtype({0, port});
    require_dims(site, port, site.dims(0));
  }
  return channels;
}

// Calls `body<T>(channel, at)` for each element. One thread has all of a channel, in order.
template <class Body>
void for_each_element(const Call& call, const Body& body) {
  const AxisSplit split = split_at(call.input(0).shape(), 1);
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
    parallel_for(split.size, 3.0 * split.outer * split.inner, [&](int64_t begin, int64_t end) {
      for (int64_t plane = 0; plane < split.outer * split.size; plane += split.size) {
        for (int64_t c = begin; c < end; ++c) {
          for (int64_t i = 0; i < split.inner; ++i)
            body.template operator()<T>(c, (plane + c) * split.inner + i);
        }
      }
    });
  });
}

double apply(const ChannelAffine& affine, int64_t channel, double x) {
  return (x - affine.centre[channel]) * affine.factor[channel] + affine.offset[channel];
}

void compute_sums(const Call& call) {
  const int64_t channels = call.input(0).shape()[1];
  double* sums = call.output().data<double>();
  call.output().fill_with_zeros();
  for_each_element(call, [&]<class T>(int64_t c, int64_t at) {
    const double x = call.input(0).data<T>()[at];
    sums[channels + c] += x;
    sums[2 * channels + c] += x * x;
  });
  finish_sums(call);
}

// The mean, and the variance unbiased.
void statistics_shapes(Site& site) {
  check(site.rank(0) == 2 && site.dims(0)[0] == 3, "its input must have three rows");
  for (size_t port : {0, 1}) site.set_dims(port, {site.dims(0)[1]});
}

void statistics_types(Site& site) {
  for (size_t port : {0, 1}) site.set_dtype(port, dtype_from_onnx(site.attributes().integer("dtype")));
}

void compute_statistics(const Call& call) {
  const double count = call.input(0).data<double>()[0], correction = count > 1 ? count / (count - 1) : 1;
  Reals means, variances;
  for (int64_t c = 0; c < call.output().count(); ++c) {
    const Moments moments = channel_moments(call.input(0), c);
    means.push_back(moments.mean);
    variances.push_back(moments.variance * correction);
  }
  cast_into(call.output(0), Tensor::list(means));
  cast_into(call.output(1), Tensor::list(variances));
}

void normalize_shapes(Site& site) {
  require_dims(site, 3, {check_operands(site, {4})});
  rules::same_shape(site);
}

void compute_normalize(const Call& call) {
  const ChannelAffine affine = normalize_affine(call);
  const auto bounds = clamp_bounds(call);
  for_each_element(call, [&]<class T>(int64_t c, int64_t at) {
    const double y =
        apply(affine, c, call.input(0).data<T>()[at]) + (call.has_input(4) ? call.input(4).data<T>()[at] : 0);
    call.output().data<T>()[at] = static_cast<T>(std::clamp(y, bounds.first, bounds.second));
  });
}

void slopes_types(Site& site) {
  site.set_dtype(0, DType::float64);
  for (size_t port : {1, 2}) site.set_dtype(port, site.dtype(2));
}

void slopes_shapes(Site& site) {
  const Dim channels = check_operands(site, {3, 4});
  check(site.has_input(4) == site.has_output(3), "it needs y exactly where it gives what passed the clamp");
  site.set_dims(0, {2, channels});
  for (size_t port : {1, 2}) site.set_dims(port, {channels});
  site.set_dims(3, site.dims(0));
}

void compute_slopes(const Call& call) {
  const ChannelAffine standard = slopes_affine(call);
  const auto bounds = clamp_bounds(call);
  const int64_t channels = call.input(0).shape()[1];
  double* slopes = call.output().data<double>();
  call.output().fill_with_zeros();
  for_each_element(call, [&]<class T>(int64_t c, int64_t at) {
    T dy = call.input(3).data<T>()[at];
    if (call.has_input(4)) {
      const T y = call.input(4).data<T>()[at];
      if (y <= static_cast<T>(bounds.first) || y >= static_cast<T>(bounds.second)) dy = 0;
      call.output(3).data<T>()[at] = dy;
    }
    slopes[c] += dy;
    slopes[channels + c] += dy * apply(standard, c, call.input(0).data<T>()[at]);
  });
  finish_slopes(call);
}

void gradient_shapes(Site& site) {
  require_dims(site, 4, {2, check_operands(site, {3})});
  rules::same_shape(site);
}

void compute_gradient(const Call& call) {
  const ChannelAffine affine = gradient_affine(call);
  for_each_element(call, [&]<class T>(int64_t c, int64_t at) {
    call.output().data<T>()[at] = static_cast<T>(apply(affine, c, call.input(0).data<T>()[at]) +
                                                 affine.gain[c] * call.input(3).data<T>()[at]);
  });
}

// What x gets includes its effect through the sums, so they get nothing.
void normalize_gradient(Backward& b) {
  const Attributes& attributes = b.attributes();
  const bool clamps = attributes.has("min") || attributes.has("max");
  std::vector operands{b.input(0), b.input(1), b.input(2), b.gradient()};
  if (clamps) operands.push_back(b.output());
  const auto found = b.op_with_outputs(clamps ? 4 : 3, "BatchSlopes", operands, attributes);
  const Symbol passed = clamps ? found[3] : b.gradient();
  b.give_nothing(1);
  b.give(2, found[1]);
  b.give(3, found[2]);
  b.give(4, passed);
  if (!b.wants(0)) return;
  const int64_t ranks = attributes.integer("size", 1);
  const Symbol slopes =
      ranks > 1 ? b.op("AllReduce", {found[0]}, {{"group", "data"}, {"size", ranks}}) : found[0];
  b.give(0, b.op("BatchNormalizeGradient", {b.input(0), b.input(1), b.input(2), passed, slopes}, attributes));
}

double work(const Site& site) { return 4 * site.input(0).nominal_count(); }

const OperatorFamily family{"Normalisation",
                            {
                                {.name = "BatchSums",
                                 .in_onnx = false,
                                 .types = rules::yields(DType::float64),
                                 .shapes = [](Site& site) { site.set_dims(0, {3, channels_of(site)}); },
                                 .compute = compute_sums,
                                 .work = work},
                                {.name = "BatchStatistics",
                                 .outputs = {2},
                                 .dtypes = {DType::float64},
                                 .in_onnx = false,
                                 .types = statistics_types,
                                 .shapes = statistics_shapes,
                                 .compute = compute_statistics},
                                {.name = "BatchNormalize",
                                 .inputs = {4, 5},
                                 .in_onnx = false,
                                 .shapes = normalize_shapes,
                                 .compute = compute_normalize,
                                 .work = work,
                                 .gradient = normalize_gradient},
                                {.name = "BatchSlopes",
                                 .inputs = {4, 5},
                                 .outputs = {3, 4},
                                 .in_onnx = false,
                                 .types = slopes_types,
                                 .shapes = slopes_shapes,
                                 .compute = compute_slopes,
                                 .work = work},
                                {.name = "BatchNormalizeGradient",
                                 .inputs = {5},
                                 .in_onnx = false,
                                 .shapes = gradient_shapes,
                                 .compute = compute_gradient,
                                 .work = work},
                            }};

}  // namespace
}  // namespace actorflow
