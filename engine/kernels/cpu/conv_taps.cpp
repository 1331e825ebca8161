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
constexpr double block_links = 384;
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
        work_ns_(taps_ns(conv)) {
    const double density =
        conv.link_count() / std::max(conv.live_taps(), 1.0) / static_cast<double>(links_.targets());
    block_ = conv.is_depthwise() ? std::max<int64_t>(depthwise_floats / conv.groups, 8)
                                 : static_cast<int64_t>(block_links / std::max(density, 0.25));
  }

  void operator()(const Call& call) const {
    const int64_t targets = links_.targets(), threads = parallel_width();
    const int64_t blocks = std::min(
        targets,
        round_up(divide_up(targets, block_), panels_ % threads == 0 || panels_ > 4 * threads ? 1 : threads));
    parallel_for(blocks * panels_, work_ns_ / static_cast<double>(blocks * panels_),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t item = begin; item < end; ++item) {
                     const int64_t block = item / panels_;
                     const Range range{block * targets / blocks, (block + 1) * targets / blocks};
                     conv_.is_depthwise() ? convolve_channels(call, range)
                                          : convolve_panel(call, range, item % panels_);
                   }
                 });
  }

 private:
  struct Range {
    int64_t first, end;
  };

  void start_sums(const Call& call, Range range, int64_t column, int64_t columns) const {
    const float* bias = bias_port_ ? call.input(*bias_port_).data<float>() + column : nullptr;
    const int64_t stride = links_.target_channels();
    float* sums = call.output().data<float>() + range.first * stride + column;
    if (bias == nullptr && columns == stride)
      return void(std::fill_n(sums, (range.end - range.first) * stride, 0.F));
    for (int64_t target = range.first; target < range.end; ++target, sums += stride)
      bias == nullptr ? std::fill_n(sums, columns, 0.F) : std::copy_n(bias, columns, sums);
  }

  void convolve_channels(const Call& call, Range range) const {
    start_sums(call, range, 0, conv_.groups);
    for (int64_t tap : links_.live_taps()) {
      multiply_channels(links_.within(tap, range.first, range.end), call.input(0).data<float>(),
                        call.input(1).data<float>() + tap * conv_.groups, call.output().data<float>(),
                        conv_.groups);
    }
  }

  void convolve_panel(const Call& call, Range range, int64_t index) const {
    const int64_t group = index / (panels_ / conv_.groups),
                  column = index % (panels_ / conv_.groups) * width_;
    const Strips slices(depth_, slice_depth);
    const Scratch panel(slices.width() * width_);
    LinkProduct product{
        .panel = panel.data(),
        .width = width_,
        .columns = std::min(width_, columns_ - column),
        .target = call.output().data<float>() + group * columns_ + column,
        .continues = bias_port_ || links_.live_taps().empty() || !links_.reaches_all(links_.live_taps()[0])};
    if (product.continues) start_sums(call, range, group * columns_ + column, product.columns);
    for (int64_t tap : links_.live_taps()) {
      product.links = links_.within(tap, range.first, range.end);
      for (int64_t slice = 0; slice < slices.count() && !product.links.empty(); ++slice) {
        const Matrix<const float> weights = weights_of(call, tap, group).from(slices.first(slice), column);
        product.source = call.input(0).data<float>() + group * depth_ + slices.first(slice);
        product.depth = slices.length(slice);
        pack_panel(panel.data(), width_, weights.data, weights.row_stride, weights.column_stride,
                   product.depth, product.columns);
        multiply_links(product);
        product.continues = true;
      }
    }
  }

  // As depth by columns.
  Matrix<const float> weights_of(const Call& call, int64_t tap, int64_t group) const {
    const Matrix<const float> weights{
        call.input(1).data<float>() + tap * conv_.tap_size() + group * (conv_.filters() / conv_.groups),
        conv_.filters()};
    return conv_.is_reversed ? weights.transposed() : weights;
  }

  ConvGeometry conv_;
  TapLinks links_;
  std::optional<size_t> bias_port_;
  int64_t depth_, columns_, width_, panels_, block_;
  double work_ns_;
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
