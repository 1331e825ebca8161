// The gradient at a convolution's weights: for each tap, the sum over its links of the image's pixel times
// the result's.
#include <algorithm>

#include "engine/kernels/cpu/conv_links.hpp"
#include "engine/kernels/cpu/partial_sums.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

// A block of channels by a panel, over a chunk of pixels, is read from the second-level cache.
constexpr int64_t block_channels = 96, chunk_pixels = 128, few_links = 48;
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
  struct Block {
    int64_t channel, channels, filter, filters;
  };

  // Fetches the chunk after a range, for a block that has some of the image's channels.
  Fetches::Cursor fetch_pixels(const Call& call, int64_t first, int64_t end, Block block,
                               double turns_a_link) const {
    Fetches& fetches = Fetches::fresh();
    links_.fetch_sources(fetches, call.input(0).data<float>() + block.channel, block.channels, end,
                         2 * end - first);
    links_.fetch_targets(fetches, call.input(1).data<float>() + block.filter, block.filters, end,
                         2 * end - first);
    return fetches.over(static_cast<double>(end - first) * links_.per_target() * turns_a_link);
  }

  void correlate_depthwise(const Call& call, const SumPart& part) const {
    const int64_t channels = conv_.groups;
    std::fill_n(part.sums, conv_.taps() * channels, 0.F);
    for_each_piece(part.first, part.end, chunk_, [&](int64_t first, int64_t end) {
      Fetches::Cursor upcoming =
          fetch_pixels(call, first, end, {0, channels, 0, channels},
                       static_cast<double>(channels) / static_cast<double>(links_per_turn * vector_lanes()));
      for (int64_t tap : links_.live_taps()) {
        correlate_channels(links_.within(tap, first, end), call.input(0).data<float>(),
                           call.input(1).data<float>(), part.sums + tap * channels, channels, upcoming);
      }
    });
  }

  void correlate_block(const Call& call, const SumPart& part) const {
    const int64_t per_group = blocks_ / conv_.groups, group = part.block / per_group,
                  index = part.block % per_group;
    const int64_t row = index * channels_ / per_group, rows = (index + 1) * channels_ / per_group - row;
    const Block block{group * channels_ + row, rows, group * filters_, filters_};
    const Tile sums{part.sums + row * conv_.filters() + block.filter, conv_.filters()};
    for (int64_t tap = 0; tap < conv_.taps(); ++tap) {
      if (!links_.is_live(tap)) clear({sums.data + tap * conv_.tap_size(), sums.stride}, rows);
    }
    for_each_piece(part.first, part.end, chunk_, [&](int64_t first, int64_t end) {
      add_chunk(call, block, sums, first, end, first > part.first);
    });
  }

  void add_chunk(const Call& call, Block block, Tile sums, int64_t first, int64_t end, bool adds) const {
    const int64_t width = panel_width(filters_),
                  passes = divide_up(block.channels, rows_per_pass) * divide_up(filters_, width);
    Fetches::Cursor upcoming = fetch_pixels(call, first, end, block, static_cast<double>(passes));
    for (int64_t tap : links_.live_taps()) {
      const Links links = links_.within(tap, first, end);
      // Few links make short work of a panel, and the sums are then best written in order.
      const int64_t band = std::ssize(links) < few_links ? rows_per_pass : block.channels;
      for_each_piece(0, block.channels, band, [&](int64_t top, int64_t bottom) {
        float* corner = sums.data + tap * conv_.tap_size() + top * sums.stride;
        if (band < block.channels) {
          Fetches& fetches = Fetches::fresh();
          fetches.add(corner + (bottom - top) * sums.stride, band, sums.stride, filters_);
          upcoming = fetches.over(static_cast<double>(std::ssize(links) * divide_up(filters_, width)));
        }
        for (int64_t column = 0; column < filters_; column += width) {
          correlate_links({links,
                           call.input(0).data<float>() + block.channel + top,
                           bottom - top,
                           call.input(1).data<float>() + block.filter + column,
                           std::min(width, filters_ - column),
                           {corner + column, sums.stride},
                           adds},
                          upcoming);
        }
      });
    }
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
