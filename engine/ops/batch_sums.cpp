#include "engine/ops/batch_sums.hpp"

#include <algorithm>

#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

// A micro-batch in which no rank has a sample still gets finite numbers.
double count_in(const Tensor& sums) { return std::max(sums.data<double>()[0], 1.0); }

}  // namespace

// Before opset 14, a node asked for training by having the statistics as outputs.
bool measures_batch(const Operands& node) {
  return node.opset() >= 14
             ? node.attributes().flag("training_mode")
             : node.has_output(1) || node.has_output(2) || node.has_output(3) || node.has_output(4);
}

bool is_left_out(const Call& call) {
  const Samples& samples = call.run_context().samples;
  return samples.count == 0 && samples.total > 0 && call.attributes().integer("size", 1) > 1;
}

std::pair<double, double> clamp_bounds(const Operands& node) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return {node.attributes().real("min", -infinity), node.attributes().real("max", infinity)};
}

Moments channel_moments(const Tensor& sums, int64_t channel) {
  const int64_t channels = sums.shape()[1];
  const double* column = sums.data<double>() + channel;
  const double count = count_in(sums), mean = column[channels] / count;
  return {mean, std::max(column[2 * channels] / count - mean * mean, 0.0)};
}

ChannelAffine slopes_affine(const Call& call) {
  const int64_t channels = call.input(1).shape()[1];
  const double epsilon = epsilon_of(call);
  ChannelAffine affine{Reals(channels), Reals(channels), Reals(channels)};
  for (int64_t c = 0; c < channels; ++c) {
    const Moments moments = channel_moments(call.input(1), c);
    affine.centre[c] = moments.mean;
    affine.factor[c] = moments.inverse_deviation(epsilon);
  }
  return affine;
}

ChannelAffine normalize_affine(const Call& call) {
  ChannelAffine affine = slopes_affine(call);
  std::ranges::transform(affine.factor, call.reals(2), affine.factor.begin(), std::multiplies());
  affine.offset = call.reals(3);
  return affine;
}

ChannelAffine gradient_affine(const Call& call) {
  ChannelAffine affine = slopes_affine(call);
  affine.gain = call.reals(2);
  const std::span slopes = call.input(4).values<double>();
  const double share = is_left_out(call) ? 0 : 1 / count_in(call.input(1));
  for (size_t c = 0; c < affine.gain.size(); ++c) {
    affine.gain[c] *= affine.factor[c];
    affine.offset[c] = -affine.gain[c] * slopes[c] * share;
    affine.factor[c] *= -affine.gain[c] * slopes[affine.gain.size() + c] * share;
  }
  return affine;
}

void finish_sums(const Call& call) {
  const AxisSplit split = split_at(call.input(0).shape(), 1);
  std::fill_n(call.output().data<double>(), split.size, static_cast<double>(split.outer * split.inner));
  if (is_left_out(call)) call.output().fill_with_zeros();
}

void finish_slopes(const Call& call) {
  const Tensor& slopes = call.output();
  if (is_left_out(call)) slopes.fill_with_zeros();
  const int64_t channels = slopes.shape()[1];
  const auto row = [&](int64_t index) {
    return Tensor(slopes.form(), {channels}, slopes.data<double>() + index * channels);
  };
  cast_into(call.output(1), row(1));
  cast_into(call.output(2), row(0));
}

}  // namespace actorflow
