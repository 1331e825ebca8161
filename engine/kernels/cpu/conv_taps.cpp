// Convolution with weights that change, forwards or in reverse, as one matmul for each tap. It never
// multiplies padding, and never reads a tap that meets nothing else, as most do on images of a pixel or two.
#include <algorithm>

#include "engine/kernels/cpu/conv_links.hpp"
#include "engine/kernels/cpu/partial_sums.hpp"
#include "engine/kernels/efficiency.hpp"
#include "engine/kernels/scratch.hpp"
#include "engine/ops/gemm.hpp"
#include "engine/ops/long_sums.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

constexpr int64_t slice_depth = 256;

double taps_ns(const ConvGeometry& conv) {
  const int64_t depth = conv.source()[1], width = round_up(conv.target()[1] / conv.groups, vector_lanes());
  const auto targets = static_cast<double>(count_of(conv.target())) / static_cast<double>(conv.target()[1]);
  // Each further tap loads and stores the sums again, which costs about as much as this many multiplications.
  constexpr int64_t revisit = 8;
  const double multiplications =
      conv.link_count() * static_cast<double>(depth * width) +
      std::max(conv.link_count() - targets, 0.0) * static_cast<double>(revisit * conv.groups * width);
  return conv.pixels_ns() / 2 + arithmetic_ns(2 * multiplications, efficiency::packed) +
         memory_ns(4 * conv.live_taps() * static_cast<double>(conv.tap_size()));
}

// Such weights come from memory, and are then the thing to fetch ahead.
bool has_large_weights(const ConvGeometry& conv) {
  return conv.live_taps() * static_cast<double>(conv.tap_size()) > 64 << 10;
}

// A block needs enough links for each tap to repay packing a panel. Where its pixels are fetched ahead, they
// and the next block's must also fit the second-level cache.
int64_t block_targets(const ConvGeometry& conv, const TapLinks& links) {
  constexpr int64_t most = 384, cached_floats = 48 << 10;
  const int64_t wanted = has_large_weights(conv)
                             ? most
                             : std::clamp(cached_floats / (conv.channels() + conv.filters()), most / 4, most);
  const int64_t per_tap = links.count_for(wanted) / std::max<int64_t>(std::ssize(links.live_taps()), 1);
  return wanted * wanted / std::max(per_tap, wanted / 4);
}

class TapConvolution {
 public:
  explicit TapConvolution(const ConvGeometry& conv)
      : conv_(conv),
        links_(conv),
        depth_(conv.source()[1] / conv.groups),
        columns_(conv.target()[1] / conv.groups),
        width_(panel_width(columns_)),
        panels_(conv.groups * divide_up(columns_, width_)),
        block_(block_targets(conv, links_)),
        slices_(depth_, slice_depth),
        fetches_weights_(has_large_weights(conv)),
        work_ns_(taps_ns(conv)) {}

  void operator()(const Call& call, const float* bias) const {
    const int64_t targets = links_.targets(), threads = parallel_width();
    const bool shares_panels = panels_ % threads == 0 || panels_ > 4 * threads;
    const int64_t blocks =
        std::min(targets, round_up(divide_up(targets, block_), shares_panels ? 1 : threads));
    parallel_for(
        blocks * panels_, work_ns_ / static_cast<double>(blocks * panels_), [&](int64_t begin, int64_t end) {
          for (int64_t index = begin; index < end; ++index) {
            const int64_t block = index / panels_;
            convolve(call, bias, {block * targets / blocks, (block + 1) * targets / blocks, index % panels_});
          }
        });
  }

 private:
  /// A range of targets, and one panel of their channels.
  struct Item {
    int64_t first, end, panel;
  };

  int64_t group_of(int64_t panel) const { return panel / (panels_ / conv_.groups); }
  /// Within the group.
  int64_t column_of(int64_t panel) const { return panel % (panels_ / conv_.groups) * width_; }
  int64_t columns_of(int64_t panel) const { return std::min(width_, columns_ - column_of(panel)); }

  // As depth by columns.
  Matrix<const float> weights_of(const Call& call, int64_t panel, int64_t tap, int64_t slice) const {
    const int64_t first = tap * conv_.tap_size() + group_of(panel) * (conv_.filters() / conv_.groups);
    const Matrix<const float> weights{call.input(1).data<float>() + first, conv_.filters()};
    return (conv_.is_reversed ? weights.transposed() : weights).from(slices_.first(slice), column_of(panel));
  }

  // A panel's steps run through the slices of each live tap. The next panel's first follows its last.
  Fetches& fetch_weights(const Call& call, int64_t panel, int64_t step) const {
    const int64_t steps = std::ssize(links_.live_taps()) * slices_.count(), slice = step % slices_.count();
    panel = (panel + step / steps) % panels_;
    const float* weights =
        weights_of(call, panel, links_.live_taps()[step % steps / slices_.count()], slice).data;
    return conv_.is_reversed
               ? Fetches::fresh().add(weights, columns_of(panel), conv_.filters(), slices_.length(slice))
               : Fetches::fresh().add(weights, slices_.length(slice), conv_.filters(), columns_of(panel));
  }

  // Each panel fetches its share of the next block.
  Fetches::Cursor fetch_pixels(const Call& call, Item item) const {
    const int64_t length = item.end - item.first, share = divide_up(length, panels_),
                  first = item.end + item.panel * share;
    return links_
        .fetch({call.input(0).data<float>(), conv_.source()[1]},
               {call.output().data<float>(), conv_.target()[1]}, first, first + share)
        .over(links_.count_for(length) / rows_per_pass * depth_);
  }

  void convolve(const Call& call, const float* bias, Item item) const {
    const int64_t group = group_of(item.panel), column = group * columns_ + column_of(item.panel),
                  stride = conv_.target()[1];
    const Scratch panel(slices_.width() * width_);
    LinkMatmul matmul{.panel = panel.data(),
                      .width = width_,
                      .columns = columns_of(item.panel),
                      .target = call.output().data<float>() + column,
                      .adds = bias != nullptr || !links_.first_tap_reaches_all()};
    if (matmul.adds) {
      fill_rows({matmul.target + item.first * stride, stride}, item.end - item.first, matmul.columns,
                bias == nullptr ? nullptr : bias + column);
    }
    Fetches::Cursor upcoming = fetches_weights_ ? Fetches::Cursor() : fetch_pixels(call, item);
    for (int64_t step = 0; int64_t tap : links_.live_taps()) {
      matmul.links = links_.within(tap, item.first, item.end);
      const int64_t passes = divide_up(std::ssize(matmul.links), rows_per_pass);
      for (int64_t slice = 0; slice < slices_.count(); ++slice) {
        const Matrix<const float> weights = weights_of(call, item.panel, tap, slice);
        matmul.source = call.input(0).data<float>() + group * depth_ + slices_.first(slice);
        matmul.depth = slices_.length(slice);
        pack_panel(panel.data(), width_, weights.data, weights.row_stride, weights.column_stride,
                   matmul.depth, matmul.columns);
        if (fetches_weights_) upcoming = fetch_weights(call, item.panel, ++step).over(passes * matmul.depth);
        multiply_links(matmul, upcoming);
        matmul.adds = true;
      }
    }
  }

  ConvGeometry conv_;
  TapLinks links_;
  /// Of one group.
  int64_t depth_, columns_, width_;
  int64_t panels_, block_;
  Strips slices_;
  bool fetches_weights_;
  double work_ns_;
};

void offer_taps(Query& query) {
  if (!require_changing_weights(query)) return;
  const ConvGeometry nominal(query.site);
  const int64_t slices = nominal.taps() * divide_up(nominal.source()[1] / nominal.groups, slice_depth);
  if (query.require(slices <= max_plain_terms, "its sums are too long"))
    offer_biased_sums(query, taps_ns(nominal), [](const ConvGeometry& conv) { return TapConvolution(conv); });
}

const KernelRegistration registration{{.name = "conv.taps",
                                       .ops = {"Conv", "ConvTranspose", "ConvImageGradient"},
                                       .target = Target::cpu,
                                       .offer = offer_taps}};

}  // namespace
}  // namespace actorflow
