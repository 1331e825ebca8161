// The gradient at a convolution's weights: for each tap, the sum over its links of the image's pixel times
// the result's.
#include <algorithm>

#include "engine/kernels/cpu/conv_links.hpp"
#include "engine/kernels/cpu/partial_sums.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

// A block of channels by a panel, over a chunk of pixels, is read from the second-level cache.
constexpr int64_t block_channels = 96, chunk_pixels = 192;
constexpr int64_t depthwise_floats = 3072;

double correlation_ns(const ConvGeometry& conv) {
  const double traffic = traffic_ns(4.0 * static_cast<double>(count_of(conv.image) + count_of(conv.result)));
  const int64_t multiplications =
      conv.is_depthwise() ? 3 * round_up(conv.groups, vector_lanes())
                          : conv.channels() * round_up(conv.filters() / conv.groups, vector_lanes());
  return traffic / 2 + arithmetic_ns(2 * conv.link_count() * static_cast<double>(multiplications), 0.85) +
         memory_ns(4.0 * static_cast<double>(conv.taps() * conv.tap_size()));
}

class WeightsGradient {
 public:
  explicit WeightsGradient(const Site& site)
      : conv_(site),
        links_(conv_),
        channels_(conv_.channels() / conv_.groups),
        filters_(conv_.filters() / conv_.groups),
        blocks_(conv_.is_depthwise() ? 1 : conv_.groups * divide_up(channels_, block_channels)),
        chunk_(conv_.is_depthwise() ? std::max<int64_t>(depthwise_floats / conv_.groups, 16) : chunk_pixels),
        work_ns_(correlation_ns(conv_)) {}

  void operator()(const Call& call) const {
    sum_in_parts(call.output().values<float>(), links_.targets(), blocks_, work_ns_,
                 [&](const SumPart& part) {
                   conv_.is_depthwise() ? correlate_depthwise(call, part) : correlate_block(call, part);
                 });
  }

 private:
  template <class Add>
  void for_each_chunk(const SumPart& part, const Add& add) const {
    for_each_piece(part.first, part.end, chunk_, [&](int64_t first, int64_t end) {
      for (int64_t tap : links_.live_taps()) add(tap, links_.within(tap, first, end), first > part.first);
    });
  }

  void correlate_depthwise(const Call& call, const SumPart& part) const {
    std::fill_n(part.sums, conv_.taps() * conv_.groups, 0.F);
    for_each_chunk(part, [&](int64_t tap, Links links, bool /*adds*/) {
      correlate_channels(links, call.input(0).data<float>(), call.input(1).data<float>(),
                         part.sums + tap * conv_.groups, conv_.groups);
    });
  }

  void correlate_block(const Call& call, const SumPart& part) const {
    const int64_t per_group = blocks_ / conv_.groups, group = part.block / per_group,
                  block = part.block % per_group;
    const int64_t row = block * channels_ / per_group, rows = (block + 1) * channels_ / per_group - row;
    const int64_t width = panel_width(filters_), stride = conv_.filters();
    const auto sums_of = [&](int64_t tap) {
      return part.sums + tap * conv_.tap_size() + row * stride + group * filters_;
    };
    for (int64_t tap = 0; tap < conv_.taps(); ++tap) {
      if (!links_.is_live(tap)) clear({sums_of(tap), stride}, rows);
    }
    for_each_chunk(part, [&](int64_t tap, Links links, bool adds) {
      for (int64_t column = 0; column < filters_; column += width) {
        correlate_links({links,
                         call.input(0).data<float>() + group * channels_ + row,
                         rows,
                         call.input(1).data<float>() + group * filters_ + column,
                         std::min(width, filters_ - column),
                         {sums_of(tap) + column, stride},
                         adds});
      }
    });
  }

  void clear(Tile sums, int64_t rows) const {
    if (sums.stride == filters_) return void(std::fill_n(sums.data, rows * filters_, 0.F));
    for (int64_t row = 0; row < rows; ++row) std::fill_n(sums.data + row * sums.stride, filters_, 0.F);
  }

  ConvGeometry conv_;
  TapLinks links_;
  /// Of one group.
  int64_t channels_, filters_;
  int64_t blocks_, chunk_;
  double work_ns_;
};

void offer_weights(Query& query) {
  if (require_trainable(query, query.site.output()))
    offer_weights_gradient(query, correlation_ns(ConvGeometry(query.site)),
                           [](const Site& site) { return WeightsGradient(site); });
}

const KernelRegistration registration{
    {.name = "conv.weights", .ops = {"ConvWeightsGradient"}, .target = Target::cpu, .offer = offer_weights}};

}  // namespace
}  // namespace actorflow
