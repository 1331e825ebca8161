// The three passes that train a convolution with one filter for each channel, a tap at a time.
#include <algorithm>

#include "engine/kernels/cpu/conv_links.hpp"
#include "engine/kernels/cpu/partial_sums.hpp"
#include "engine/kernels/efficiency.hpp"
#include "engine/ops/long_sums.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

// The targets of a block stay in the first-level cache from tap to tap.
constexpr int64_t block_floats = 3072;

double depthwise_ns(const ConvGeometry& conv) {
  return conv.pixels_ns() +
         arithmetic_ns(2 * conv.link_count() * static_cast<double>(round_up(conv.groups, vector_lanes())),
                       efficiency::portable);
}

class DepthwiseTaps {
 public:
  explicit DepthwiseTaps(const ConvGeometry& conv)
      : links_(conv),
        channels_(conv.groups),
        block_(std::max<int64_t>(block_floats / channels_, 8)),
        work_ns_(depthwise_ns(conv)) {}

  void convolve(const Call& call, const float* bias) const {
    const float *source = call.input(0).data<float>(), *weights = call.input(1).data<float>();
    float* target = call.output().data<float>();
    const int64_t targets = links_.targets();
    parallel_for(targets, work_ns_ / static_cast<double>(targets), [&](int64_t begin, int64_t stop) {
      for_each_piece(begin, stop, block_, [&](int64_t first, int64_t end) {
        fill_rows({target + first * channels_, channels_}, end - first, channels_, bias);
        Fetches::Cursor upcoming = fetch_block_after(source, target, first, end);
        for (int64_t tap : links_.live_taps())
          multiply_channels(links_.within(tap, first, end), source, weights + tap * channels_, target,
                            channels_, upcoming);
      });
    });
  }

  void correlate(const Call& call) const {
    const float *source = call.input(0).data<float>(), *target = call.input(1).data<float>();
    sum_in_parts(call.output().values<float>(), links_.targets(), links_per_tick, 1, work_ns_,
                 [&](const SumPart& part) {
                   std::fill_n(part.sums, call.output().count(), 0.F);
                   for_each_piece(part.first, part.end, 2 * block_, [&](int64_t first, int64_t end) {
                     Fetches::Cursor upcoming = fetch_block_after(source, target, first, end);
                     for (int64_t tap : links_.live_taps())
                       correlate_channels(links_.within(tap, first, end), source, target,
                                          part.sums + tap * channels_, channels_, upcoming);
                   });
                 });
  }

 private:
  Fetches::Cursor fetch_block_after(const float* source, const float* target, int64_t first,
                                    int64_t end) const {
    return links_.fetch({source, channels_}, {target, channels_}, end, 2 * end - first)
        .over(links_.count_for(end - first) / links_per_tick * divide_up(channels_, vector_lanes()));
  }

  TapLinks links_;
  int64_t channels_, block_;
  double work_ns_;
};

void offer_convolution(Query& query) {
  if (!require_changing_weights(query)) return;
  const ConvGeometry nominal(query.site);
  if (!query.require(nominal.is_depthwise(), "it is not depthwise") ||
      !query.require(nominal.taps() <= max_plain_terms, "its sums are too long"))
    return;
  offer_biased_sums(query, depthwise_ns(nominal), [](const ConvGeometry& conv) {
    return std::bind_front(&DepthwiseTaps::convolve, DepthwiseTaps(conv));
  });
}

void offer_correlation(Query& query) {
  if (!require_trainable(query, query.site.output())) return;
  const ConvGeometry nominal(query.site);
  if (!query.require(nominal.is_depthwise(), "it is not depthwise")) return;
  offer_weights_gradient(query, depthwise_ns(nominal), [](const Site& site) {
    return std::bind_front(&DepthwiseTaps::correlate, DepthwiseTaps(ConvGeometry(site)));
  });
}

const KernelRegistration registration{
    {.name = "conv.depthwise_taps",
     .ops = {"Conv", "ConvTranspose", "ConvImageGradient"},
     .target = Target::cpu,
     .offer = offer_convolution},
    {.name = "conv.depthwise_weights",
     .ops = {"ConvWeightsGradient"},
     .target = Target::cpu,
     .offer = offer_correlation},
};

}  // namespace
}  // namespace actorflow
