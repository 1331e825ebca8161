// Batch normalisation in training, cut at the two places where ranks may add up their sums:
//
//   sums = BatchSums(x)
//   y = BatchNormalize(x, sums, scale, bias, [residual])
//   slopes, dscale, dbias, [passed] = BatchSlopes(x, sums, scale, dy, [y])
//   dx = BatchNormalizeGradient(x, sums, scale, dy or passed, slopes)
//
// `sums` has three rows, with each channel's count, sum and sum of squares. `slopes` has two, with the sums
// of dy and of dy times the standardised x. Both are float64, which has the digits to spare that a variance
// from squares cancels, and which no precision mode rounds. The attributes `min` and `max` clamp y, and
// `passed` is dy where they did not. With a `size` above 1, so many ranks share the statistics.
#pragma once

#include "engine/ops/call.hpp"
#include "engine/ops/moments.hpp"

namespace actorflow {

/// Whether a BatchNormalization goes by the batch's own statistics.
bool measures_batch(const Operands& node);

/// Whether this run's sample only stands in for a rank that has none, and must not touch the others' results.
bool is_left_out(const Call& call);

/// The bounds of y, which are infinite where it has none.
std::pair<double, double> clamp_bounds(const Operands& node);

/// What `sums` says about one channel.
Moments channel_moments(const Tensor& sums, int64_t channel);

/// By channel: (x - centre) * factor + offset, and in a gradient also dy * gain.
struct ChannelAffine {
  Reals centre, factor, offset, gain;
};
/// Each takes a call of that operator. The first only standardises x.
ChannelAffine slopes_affine(const Call& call);
ChannelAffine normalize_affine(const Call& call);
ChannelAffine gradient_affine(const Call& call);

/// Each ends a kernel that has filled output 0 from its own samples.
void finish_sums(const Call& call);
void finish_slopes(const Call& call);

}  // namespace actorflow
