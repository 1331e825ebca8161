// Convolutions in NC1HWC0 with FRACTAL_Z weights.
#include <algorithm>

#include "engine/kernels/cpu/conv_depthwise.hpp"
#include "engine/kernels/cube/blocks.hpp"
#include "engine/kernels/efficiency.hpp"
#include "engine/kernels/matmul_node.hpp"
#include "engine/kernels/scratch.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow::cube {
namespace {

// In FRACTAL_Z, the distance from one tap of a filter to its next.
int64_t tap_stride(const ImageConvolution& conv) { return round_up(conv.filters, block) * block; }

// The rows of the matmul are windows of a staged image. That has its pads written out, and each group's
// channels starting a block of their own, as they do in the weights.
class BlockConvolution {
 public:
  BlockConvolution(const ImageConvolution& conv, std::shared_ptr<const Epilogue> epilogue)
      : conv_(conv),
        epilogue_(std::move(epilogue)),
        group_channels_(conv.channels / conv.groups),
        group_planes_(divide_up(group_channels_, block)),
        line_((conv.width + conv.window.pads_begin[1] + conv.window.pads_end[1]) * block),
        plane_((conv.height + conv.window.pads_begin[0] + conv.window.pads_end[0]) * line_) {
    const Window& window = conv.window;
    for (int64_t plane = 0; plane < group_planes_; ++plane) {
      for (int64_t tap = 0; tap < conv.taps(); ++tap) {
        blocks_.push_back(plane * plane_ + tap / window.kernel[1] * window.dilations[0] * line_ +
                          tap % window.kernel[1] * window.dilations[1] * block);
      }
    }
    const int64_t group_filters = conv.filters / conv.groups;
    for (int64_t filter = 0; filter < conv.filters; filter += bands_.back().count) {
      bands_.push_back({filter, std::min(block - filter % block, group_filters - filter % group_filters),
                        filter / group_filters});
    }
  }

  void operator()(const Call& call) const {
    const float* images = call.input(0).data<float>();
    if (plane_ == conv_.height * conv_.width * block && (conv_.groups == 1 || group_channels_ % block == 0))
      return convolve(call, images);
    const int64_t planes = conv_.batch * conv_.groups * group_planes_;
    const Scratch staged(planes * plane_);
    parallel_for(planes, traffic_ns(12.0 * static_cast<double>(plane_)), [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) stage(staged.data() + plane * plane_, images, plane);
    });
    convolve(call, staged.data());
  }

 private:
  // Filters that lie in one block and one group.
  struct Band {
    int64_t first, count, group;
  };

  void stage(float* to, const float* images, int64_t plane) const {
    const int64_t image = plane / group_planes_ / conv_.groups, group = plane / group_planes_ % conv_.groups,
                  within = plane % group_planes_ * block;
    const int64_t first = group * group_channels_ + within, count = std::min(block, group_channels_ - within);
    const int64_t source_plane = conv_.height * conv_.width * block,
                  near = std::min(count, block - first % block);
    const float* from = images + (image * divide_up(conv_.channels, block) + first / block) * source_plane;
    std::fill_n(to, plane_, 0.F);
    to += conv_.window.pads_begin[0] * line_ + conv_.window.pads_begin[1] * block;
    for (int64_t y = 0; y < conv_.height; ++y) {
      for (int64_t x = 0; x < conv_.width; ++x, from += block) {
        float* rest = std::copy_n(from + first % block, near, to + y * line_ + x * block);
        if (near < count) std::copy_n(from + source_plane, count - near, rest);
      }
    }
  }

  void convolve(const Call& call, const float* images) const {
    const int64_t pixels = conv_.out_height * conv_.out_width, strips = divide_up(pixels, strip_rows),
                  bands = std::ssize(bands_), depth = std::ssize(blocks_) * block;
    const double item_ns = block_matmul_ns(static_cast<double>(std::min(pixels, strip_rows)), depth, block);
    parallel_for(conv_.batch * strips * bands, item_ns, [&](int64_t begin, int64_t end) {
      const Scratch weights(depth * block);
      for (int64_t item = begin; item < end; ++item) {
        convolve_strip(call, images, item / bands / strips, item / bands % strips * strip_rows,
                       bands_[item % bands], weights.data());
      }
    });
    clear_padding(call.output());
  }

  void convolve_strip(const Call& call, const float* images, int64_t image, int64_t pixel, const Band& band,
                      float* weights) const {
    const Shape& strides = conv_.window.strides;
    const int64_t pixels = conv_.out_height * conv_.out_width,
                  out_plane = image * divide_up(conv_.filters, block) + band.first / block;
    const BlockMatmul matmul{.a = {images + (image * conv_.groups + band.group) * group_planes_ * plane_,
                                   strides[1] * block, conv_.out_width, strides[0] * line_},
                             .first_row = pixel,
                             .rows = std::min(strip_rows, pixels - pixel),
                             .blocks = blocks_,
                             .block_depth = std::min(block, group_channels_),
                             .b = weights,
                             .first_column = band.first,
                             .columns = band.count,
                             .offset = (out_plane * pixels + pixel) * block + band.first % block};
    load_transposed(weights, matmul, call.input(1).data<float>() + band.first * block, tap_stride(conv_));
    multiply_blocks(matmul, *epilogue_, call);
  }

  ImageConvolution conv_;
  std::shared_ptr<const Epilogue> epilogue_;
  int64_t group_channels_, group_planes_, line_, plane_;
  std::vector<int64_t> blocks_;
  std::vector<Band> bands_;
};

// Each block of channels is a channels-last image of its own.
class DepthwiseConvolution {
 public:
  DepthwiseConvolution(const ImageConvolution& conv, std::shared_ptr<const Epilogue> epilogue)
      : conv_(conv),
        epilogue_(std::move(epilogue)),
        planes_(divide_up(conv.channels, block)),
        sliding_(conv.window, {conv.batch * planes_, block, conv.height, conv.width}) {}

  void operator()(const Call& call) const {
    parallel_for(conv_.batch * planes_, sliding_.line_ns() * static_cast<double>(conv_.out_height),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t plane = begin; plane < end; ++plane) convolve(call, plane);
                 });
    clear_padding(call.output());
  }

 private:
  void convolve(const Call& call, int64_t plane) const {
    const int64_t first = plane % planes_ * block;
    const Scratch taps(conv_.taps() * block);
    const float* weights = call.input(1).data<float>() + first * block;
    for (int64_t at = 0; at < conv_.taps() * block; ++at)
      taps.data()[at] = weights[at / block * tap_stride(conv_) + at % block * block];
    RegisterEpilogue finish = epilogue_->finish(call, block);
    std::array<float, block> bias{};
    if (finish.bias != nullptr)
      std::copy_n(finish.bias + first, std::min(block, conv_.filters - first), bias.data());
    finish.bias = bias.data();
    for (int64_t index = plane * conv_.out_height; index < (plane + 1) * conv_.out_height; ++index) {
      const WindowLine line = sliding_.line(index, call.input(0).data<float>(), call.output().data<float>());
      convolve_depthwise_line(sliding_, index, line, {line.output, 0}, taps.data(), finish, *epilogue_);
    }
  }

  ImageConvolution conv_;
  std::shared_ptr<const Epilogue> epilogue_;
  int64_t planes_;
  Sliding sliding_;
};

template <class Convolution>
void offer_convolution(Query& query, double sums_ns) {
  const auto prepare = [](const Site& nominal) -> Bind {
    return [epilogue = std::make_shared<const Epilogue>(nominal)](const Site& real) -> Launch {
      const ImageConvolution conv(real);
      return epilogue->fits(real, conv.out_pixels() * conv.filters) ? Convolution(conv, epilogue) : Launch();
    };
  };
  const Site& site = query.site;
  Candidate candidate = query.in_float32(
      sums_ns + traffic_ns(port_bytes(site)) + Epilogue(site).element_ns() * site.output().nominal_count(),
      prepare);
  set_layouts(candidate, site, Layout::nc1hwc0(), Layout::fractal_z());
  query.offer(std::move(candidate));
}

bool require_planes(Query& query) {
  return query.require(query.site.rank(0) == 4, "NC1HWC0 has two spatial axes") &&
         require_image_convolution(query);
}

void offer_blocks(Query& query) {
  if (!require_planes(query)) return;
  const ImageConvolution conv(query.site);
  const int64_t depth = conv.taps() * conv.channels / conv.groups;
  offer_convolution<BlockConvolution>(
      query, block_matmul_ns(static_cast<double>(conv.out_pixels()), depth,
                             conv.groups * round_up(conv.filters / conv.groups, block)));
}

void offer_depthwise(Query& query) {
  if (!require_planes(query)) return;
  const ImageConvolution conv(query.site);
  if (!require_depthwise(query, conv)) return;
  const auto products = static_cast<double>(conv.out_pixels() * conv.taps() * round_up(conv.filters, block));
  offer_convolution<DepthwiseConvolution>(query, arithmetic_ns(2 * products, efficiency::cube));
}

const KernelRegistration registration{
    {.name = "cube.conv", .ops = {"Conv"}, .target = Target::cube, .offer = offer_blocks},
    {.name = "cube.depthwise", .ops = {"Conv"}, .target = Target::cube, .offer = offer_depthwise},
};

}  // namespace
}  // namespace actorflow::cube
