// Convolution with weights that change, forwards or in reverse, as one matrix product for each tap. It never
// multiplies padding, and never reads a tap that meets nothing else, as most do on images of a pixel or two.
#include <algorithm>

#include "engine/kernels/cpu/conv_links.hpp"
#include "engine/kernels/epilogue.hpp"

#include "engine/kernels/scratch.hpp"
#include "engine/ops/matrix_product.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

// So many links repay the packing of a panel, and their pixels stay in the second-level cache from tap to
// tap.
constexpr double block_links = 384, block_floats = 48 << 10;
constexpr int64_t slice_depth = 256;
// The targets of a depthwise block stay in the first-level cache.
constexpr int64_t depthwise_floats = 3072;

double taps_ns(const ConvGeometry& conv) {
  const double traffic = traffic_ns(4.0 * static_cast<double>(count_of(conv.image) + count_of(conv.result)));
  if (conv.is_depthwise())
    return traffic +
           arithmetic_ns(
               2 * conv.link_count() * static_cast<double>(round_up(conv.channels(), vector_lanes())), 0.25);
  const auto [depth, columns] = conv.is_reversed ? std::pair(conv.filters(), conv.channels())
                                                 : std::pair(conv.channels(), conv.filters());
  // Each tap loads and stores its sums, which costs about as much as this many multiplications.
  constexpr int64_t visit = 8;
  const auto multiplications =
      static_cast<double>((depth + visit * conv.groups) * round_up(columns / conv.groups, vector_lanes()));
  return traffic / 2 + arithmetic_ns(2 * conv.link_count() * multiplications, 0.9) +
         memory_ns(4 * conv.live_taps() * static_cast<double>(conv.tap_size()));
}

// Weights of more floats than this come from memory, and are then the thing to fetch ahead.
constexpr int64_t cached_weights = 64 << 10;

class TapConvolution {
 public:
  TapConvolution(const ConvGeometry& conv, std::optional<size_t> bias_port)
      : conv_(conv),
        links_(conv),
        bias_port_(bias_port),
        depth_(links_.source_channels() / conv.groups),
        columns_(links_.target_channels() / conv.groups),
        width_(panel_width(columns_)),
        panels_(conv.is_depthwise() ? 1 : conv.groups * divide_up(columns_, width_)),
        slices_(depth_, slice_depth),
        work_ns_(taps_ns(conv)) {
    const int64_t live = std::max<int64_t>(std::ssize(links_.live_taps()), 1);
    fetches_weights_ = !conv.is_depthwise() && live * conv.tap_size() > cached_weights;
    const double links =
        fetches_weights_ ? block_links
                         : std::clamp(block_floats / static_cast<double>(conv.channels() + conv.filters()),
                                      block_links / 4, block_links);
    block_ =
        conv.is_depthwise()
            ? std::max<int64_t>(depthwise_floats / conv.groups, 8)
            : static_cast<int64_t>(links / std::max(links_.per_target() / static_cast<double>(live), 0.25));
  }

  void operator()(const Call& call) const {
    const int64_t targets = links_.targets(), threads = parallel_width();
    const int64_t blocks = std::min(
        targets,
        round_up(divide_up(targets, block_), panels_ % threads == 0 || panels_ > 4 * threads ? 1 : threads));
    parallel_for(
        blocks * panels_, work_ns_ / static_cast<double>(blocks * panels_), [&](int64_t begin, int64_t end) {
          for (int64_t index = begin; index < end; ++index) {
            const int64_t block = index / panels_;
            const Item item{block * targets / blocks, (block + 1) * targets / blocks, index % panels_};
            conv_.is_depthwise() ? convolve_channels(call, item) : convolve_panel(call, item);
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
    const Matrix<const float> weights{call.input(1).data<float>() + tap * conv_.tap_size() +
                                          group_of(panel) * (conv_.filters() / conv_.groups),
                                      conv_.filters()};
    return (conv_.is_reversed ? weights.transposed() : weights).from(slices_.first(slice), column_of(panel));
  }

  // A panel's steps run through the slices of each live tap. The next panel's first follows its last.
  Fetches::Cursor fetch_weights(const Call& call, int64_t panel, int64_t step, double turns) const {
    const int64_t steps = std::ssize(links_.live_taps()) * slices_.count(), slice = step % slices_.count();
    panel = (panel + step / steps) % panels_;
    const float* weights =
        weights_of(call, panel, links_.live_taps()[step % steps / slices_.count()], slice).data;
    Fetches& fetches = Fetches::fresh();
    conv_.is_reversed ? fetches.add(weights, columns_of(panel), conv_.filters(), slices_.length(slice))
                      : fetches.add(weights, slices_.length(slice), conv_.filters(), columns_of(panel));
    return fetches.over(turns);
  }

  // Each panel fetches its share of the next block.
  Fetches::Cursor fetch_pixels(const Call& call, Item item, double turns_a_link) const {
    const int64_t length = item.end - item.first;
    const int64_t first = item.end + item.panel * length / panels_,
                  end = item.end + (item.panel + 1) * length / panels_;
    Fetches& fetches = Fetches::fresh();
    if (!fetches_weights_) {
      links_.fetch_sources(fetches, call.input(0).data<float>(), links_.source_channels(), first, end);
      links_.fetch_targets(fetches, call.output().data<float>(), links_.target_channels(), first, end);
    }
    return fetches.over(static_cast<double>(length) * links_.per_target() * turns_a_link);
  }

  void start_sums(const Call& call, Item item, int64_t column, int64_t columns) const {
    const float* bias = bias_port_ ? call.input(*bias_port_).data<float>() + column : nullptr;
    const int64_t stride = links_.target_channels();
    float* sums = call.output().data<float>() + item.first * stride + column;
    if (bias == nullptr && columns == stride)
      return void(std::fill_n(sums, (item.end - item.first) * stride, 0.F));
    for (int64_t target = item.first; target < item.end; ++target, sums += stride)
      bias == nullptr ? std::fill_n(sums, columns, 0.F) : std::copy_n(bias, columns, sums);
  }

  void convolve_channels(const Call& call, Item item) const {
    start_sums(call, item, 0, conv_.groups);
    Fetches::Cursor upcoming = fetch_pixels(
        call, item, static_cast<double>(conv_.groups) / static_cast<double>(links_per_turn * vector_lanes()));
    for (int64_t tap : links_.live_taps()) {
      multiply_channels(links_.within(tap, item.first, item.end), call.input(0).data<float>(),
                        call.input(1).data<float>() + tap * conv_.groups, call.output().data<float>(),
                        conv_.groups, upcoming);
    }
  }

  void convolve_panel(const Call& call, Item item) const {
    const int64_t group = group_of(item.panel), column = group * columns_ + column_of(item.panel);
    const Scratch panel(slices_.width() * width_);
    LinkProduct product{
        .panel = panel.data(),
        .width = width_,
        .columns = columns_of(item.panel),
        .target = call.output().data<float>() + column,
        .continues = bias_port_ || links_.live_taps().empty() || !links_.reaches_all(links_.live_taps()[0])};
    if (product.continues) start_sums(call, item, column, product.columns);
    Fetches::Cursor upcoming = fetch_pixels(call, item, static_cast<double>(depth_) / rows_per_pass);
    for (int64_t step = 0; int64_t tap : links_.live_taps()) {
      product.links = links_.within(tap, item.first, item.end);
      for (int64_t slice = 0; slice < slices_.count(); ++slice) {
        const Matrix<const float> weights = weights_of(call, item.panel, tap, slice);
        product.source = call.input(0).data<float>() + group * depth_ + slices_.first(slice);
        product.depth = slices_.length(slice);
        pack_panel(panel.data(), width_, weights.data, weights.row_stride, weights.column_stride,
                   product.depth, product.columns);
        const int64_t turns = divide_up(std::ssize(product.links), rows_per_pass) * product.depth;
        if (fetches_weights_) upcoming = fetch_weights(call, item.panel, ++step, static_cast<double>(turns));
        multiply_links(product, upcoming);
        product.continues = true;
      }
    }
  }

  ConvGeometry conv_;
  TapLinks links_;
  std::optional<size_t> bias_port_;
  /// Of one group.
  int64_t depth_, columns_, width_;
  int64_t panels_;
  Strips slices_;
  double work_ns_;
  int64_t block_;
  bool fetches_weights_;
};

Bind prepare_convolution(const Site& nominal) {
  return [epilogue = std::make_shared<const Epilogue>(nominal)](const Site& site) -> Launch {
    const ConvGeometry conv(site);
    if (!epilogue->fits(site, count_of(conv.is_reversed ? conv.image : conv.result))) return {};
    return [epilogue, convolve = TapConvolution(conv, epilogue->bias_port)](const Call& call) {
      convolve(call);
      epilogue->complete(call);
    };
  };
}

Launch bind_gradient(const Site& site) { return TapConvolution(ConvGeometry(site), {}); }

void offer_taps(Query& query) {
  const Site& site = query.site;
  if (!require_changing_weights(query)) return;
  const double epilogue_ns =
      site.node().body ? (traffic_ns(8) + Epilogue(site).element_ns()) * site.output().nominal_count() : 0;
  offer_with_changing_weights(
      query, taps_ns(ConvGeometry(site)) + epilogue_ns,
      site.node().op == "ConvImageGradient" ? binds_with(bind_gradient) : prepare_convolution);
}

const KernelRegistration registration{{.name = "conv.taps",
                                       .ops = {"Conv", "ConvTranspose", "ConvImageGradient"},
                                       .target = Target::cpu,
                                       .offer = offer_taps}};

}  // namespace
}  // namespace actorflow
