// The gradient at a convolution's weights: for each tap, the sum over its links of the image's pixel times
// the result's.
#include <algorithm>

#include "engine/kernels/cpu/conv_links.hpp"
#include "engine/kernels/cpu/partial_sums.hpp"
#include "engine/kernels/efficiency.hpp"

namespace actorflow {
namespace {

// A block of channels by a panel, over a chunk of pixels, is read from the second-level cache.
constexpr int64_t block_channels = 96, chunk_pixels = 128;
constexpr size_t few_links = 48;

double correlation_ns(const ConvGeometry& conv) {
  const int64_t multiplications = conv.channels() * round_up(conv.filters() / conv.groups, vector_lanes());
  return conv.pixels_ns() / 2 +
         arithmetic_ns(2 * conv.link_count() * static_cast<double>(multiplications), efficiency::streamed) +
         memory_ns(4.0 * static_cast<double>(conv.taps() * conv.tap_size()));
}

class WeightsGradient {
 public:
  explicit WeightsGradient(const Site& site)
      : conv_(site),
        links_(conv_),
        channels_(conv_.channels() / conv_.groups),
        filters_(conv_.filters() / conv_.groups),
        blocks_(divide_up(channels_, block_channels)),
        width_(panel_width(filters_)),
        panels_(divide_up(filters_, width_)),
        work_ns_(correlation_ns(conv_)) {}

  void operator()(const Call& call) const {
    sum_in_parts(call.output().values<float>(), links_.targets(), chunk_pixels, conv_.groups * blocks_,
                 work_ns_, [&](const SumPart& part) {
                   const int64_t group = part.block / blocks_, block = part.block % blocks_,
                                 row = block * channels_ / blocks_;
                   correlate_block(
                       {.source = call.input(0).data<float>() + group * channels_ + row,
                        .rows = (block + 1) * channels_ / blocks_ - row,
                        .target = call.input(1).data<float>() + group * filters_,
                        .sums = {part.sums + row * conv_.filters() + group * filters_, conv_.filters()}},
                       part.first, part.end);
                 });
  }

 private:
  // `block` has the first tap's sums, and no links yet.
  void correlate_block(const LinkCorrelation& block, int64_t begin, int64_t stop) const {
    const auto sums_of = [&](int64_t tap) {
      return Tile{block.sums.data + tap * conv_.tap_size(), block.sums.stride};
    };
    for (int64_t tap = 0; tap < conv_.taps(); ++tap) {
      if (!links_.is_live(tap)) fill_rows(sums_of(tap), block.rows, filters_, nullptr);
    }
    for_each_piece(begin, stop, chunk_pixels, [&](int64_t first, int64_t end) {
      const int64_t ticks = links_.count_for(end - first) * divide_up(block.rows, rows_per_pass) * panels_;
      Fetches::Cursor upcoming =
          links_.fetch({block.source, block.rows}, {block.target, filters_}, end, 2 * end - first)
              .over(ticks);
      for (int64_t tap : links_.live_taps()) {
        LinkCorrelation rows = block;
        rows.links = links_.within(tap, first, end);
        rows.sums = sums_of(tap);
        rows.adds = first > begin;
        if (rows.links.size() < few_links && panels_ > 1) {
          correlate_bands(rows, upcoming);
        } else {
          correlate_panels(rows, upcoming);
        }
      }
    });
  }

  // Few links make short work of a panel. The sums are then the thing to fetch, and to write in order.
  void correlate_bands(const LinkCorrelation& rows, Fetches::Cursor& upcoming) const {
    for_each_piece(0, rows.rows, rows_per_pass, [&](int64_t top, int64_t bottom) {
      LinkCorrelation band = rows;
      band.source += top;
      band.rows = bottom - top;
      band.sums.data += top * rows.sums.stride;
      upcoming =
          Fetches::fresh()
              .add(rows.sums.data + bottom * rows.sums.stride, rows_per_pass, rows.sums.stride, filters_)
              .over(std::ssize(rows.links) * panels_);
      correlate_panels(band, upcoming);
    });
  }

  void correlate_panels(LinkCorrelation panel, Fetches::Cursor& upcoming) const {
    for (int64_t left = filters_; left > 0;
         left -= width_, panel.target += width_, panel.sums.data += width_) {
      panel.columns = std::min(width_, left);
      correlate_links(panel, upcoming);
    }
  }

  ConvGeometry conv_;
  TapLinks links_;
  /// Of one group.
  int64_t channels_, filters_, blocks_, width_, panels_;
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
