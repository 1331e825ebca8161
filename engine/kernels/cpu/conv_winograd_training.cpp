// Winograd's F(4 x 4, 3 x 3) for the three convolutions of a training step, with the weights as taps,
// channels and filters.
#include <algorithm>

#include "engine/kernels/cpu/conv_links.hpp"
#include "engine/kernels/cpu/conv_winograd.hpp"
#include "engine/kernels/cpu/partial_sums.hpp"
#include "engine/kernels/cpu/winograd_guard.hpp"
#include "engine/kernels/efficiency.hpp"
#include "engine/kernels/scratch.hpp"
#include "engine/kernels/vector/winograd.hpp"
#include "engine/ops/inference.hpp"
#include "engine/tensor/transpose.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

constexpr int m = 4;
constexpr int64_t taps = 9, elements = 36;

// The image's gradient is a convolution too, whose window is turned round and whose filters are the channels.
class ReversedConv {
 public:
  explicit ReversedConv(const ConvGeometry& conv)
      : node_{.op = "Conv", .inputs = {0, 1}, .outputs = {2}},
        images_{.dims = to_dims(conv.result)},
        weights_{.dims = Dims{conv.channels(), conv.filters(), 3, 3}} {
    const Shape &before = conv.window.pads_begin, &after = conv.window.pads_end;
    node_.attributes.set("pads", Integers{2 - before[0], 2 - before[1], 2 - after[0], 2 - after[1]});
  }

  Site site() const { return infer_shapes(node_, {&images_, &weights_}); }

 private:
  Node node_;
  Facts images_, weights_;
};

void pack_vector(float* to, const Tensor& weights, int64_t first, bool is_reversed) {
  const int64_t filters = weights.shape()[0], channels = weights.shape()[1], lanes = vector_lanes();
  const int64_t count = std::min(lanes, (is_reversed ? channels : filters) - first);
  if (count < lanes) std::fill_n(to, (is_reversed ? filters : channels) * taps * lanes, 0.F);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const float* from = weights.data<float>() + tap * channels * filters;
    if (is_reversed) {
      transpose(to + (taps - 1 - tap) * lanes, taps * lanes, from + first * filters, filters, count, filters);
    } else {
      pack_panel(to + tap * lanes, taps * lanes, from + first, filters, 1, channels, count);
    }
  }
}

// Runs the kernel of inference on a copy of the weights in its own layout.
Launch with_packed_weights(Launch launch, bool is_reversed) {
  if (!launch) return {};
  return [launch = std::move(launch), is_reversed](const Call& call) {
    const Shape& shape = call.input(1).shape();
    const int64_t lanes = vector_lanes(), vectors = divide_up(shape[is_reversed ? 1 : 0], lanes);
    const int64_t vector_size = shape[is_reversed ? 0 : 1] * taps * lanes;
    const Scratch memory(vectors * vector_size);
    parallel_for(vectors, memory_ns(4.0 * static_cast<double>(vector_size)), [&](int64_t begin, int64_t end) {
      for (int64_t vector = begin; vector < end; ++vector)
        pack_vector(memory.data() + vector * vector_size, call.input(1), vector * lanes, is_reversed);
    });
    const Tensor packed(Form{}, {vectors, vector_size}, memory.data());
    std::vector inputs(call.inputs().begin(), call.inputs().end());
    inputs[1] = &packed;
    launch(Call(call.node(), inputs, call.outputs()));
  };
}

Bind prepare_forward(const Site& nominal) {
  return [epilogue = std::make_shared<const Epilogue>(nominal)](const Site& site) {
    return with_packed_weights(bind_winograd(site, m, epilogue), false);
  };
}

Launch bind_reversed(const Site& site) {
  if (product(site.dims(0)) == 0) return {};
  const ReversedConv conv{ConvGeometry(site)};
  return with_packed_weights(bind_winograd(conv.site(), m, std::make_shared<const Epilogue>(conv.site())),
                             true);
}

void offer_convolution(Query& query) {
  const Site& site = query.site;
  if (!require_changing_weights(query)) return;
  const ConvGeometry conv(site);
  if (!require_winograd(query, conv.window, conv.groups, conv.source()[1]) ||
      !query.require(!conv.is_reversed || std::max(std::ranges::max(conv.window.pads_begin),
                                                   std::ranges::max(conv.window.pads_end)) <= 2,
                     "its pads are wider than its window"))
    return;
  const double weights = site.input(1).nominal_count();
  const double time = memory_ns(4 * weights) + traffic_ns(8 * weights) +
                      (conv.is_reversed ? winograd_ns(ImageConvolution(ReversedConv(conv).site()), m)
                                        : winograd_ns(ImageConvolution(site), m) +
                                              Epilogue(site).element_ns() * site.output().nominal_count());
  offer_with_changing_weights(query, time, conv.is_reversed ? binds_with(bind_reversed) : prepare_forward);
}

// Transforms tiles of the image and of the result's gradient, sums their products over the tiles for each
// element, and transforms those sums back to taps.
class WinogradCorrelation {
 public:
  explicit WinogradCorrelation(const Site& site)
      : conv_(site),
        across_(divide_up(conv_.result[3], m)),
        down_(divide_up(conv_.result[2], m)),
        blocks_(divide_up(conv_.channels(), width)) {
    for (int64_t tile = 0; tile < chunk_tiles; ++tile) links_.push_back({tile * width, tile * width});
  }

  int64_t tiles() const { return conv_.image[0] * down_ * across_; }

  double nanoseconds() const {
    // For each element. Transforming a value costs about as much as this many multiplications.
    constexpr int64_t tile_transform = 5, sum_transform = 6;
    const int64_t filters = round_up(conv_.filters(), vector_lanes());
    const int64_t multiplications =
        conv_.channels() * filters * (tiles() + sum_transform * divide_up(tiles(), chunk_tiles)) +
        tile_transform * tiles() * (conv_.channels() + blocks_ * filters);
    return arithmetic_ns(2.0 * elements * static_cast<double>(multiplications), efficiency::interleaved) +
           memory_ns(4.0 * static_cast<double>(taps * conv_.tap_size()));
  }

  void operator()(const Call& call) const {
    const std::vector<uint8_t> is_even = even_tiles(call);
    sum_in_parts(call.output().values<float>(), tiles(), chunk_tiles, blocks_, nanoseconds(),
                 [&](const SumPart& part) {
                   for_each_piece(part.first, part.end, chunk_tiles, [&](int64_t first, int64_t end) {
                     Integers even, uneven;
                     for (int64_t tile = first; tile < end; ++tile)
                       (is_even[tile] != 0 ? even : uneven).push_back(tile);
                     add_chunk(call, part, even, first, end);
                     if (!uneven.empty()) add_directly(call, part, uneven);
                   });
                 });
  }

 private:
  // The tiles of a chunk, on both sides, and a band of sums share the second-level cache.
  static constexpr int64_t width = 64, chunk_tiles = 32, band_rows = 24;
  // The skew keeps the elements off each other's cache sets.
  static constexpr int64_t tiles_stride = chunk_tiles * width + 16, sums_stride = band_rows * width + 16;

  const float* image_of(const Tensor& images, int64_t tile) const {
    return images.data<float>() + tile / across_ / down_ * (images.count() / conv_.image[0]);
  }

  ImageTile place_of(int64_t tile, const Shape& shape, int64_t top, int64_t left) const {
    return {tile / across_ % down_ * m - top, tile % across_ * m - left, shape[2], shape[3], shape[1]};
  }

  // About the pixels that a range of tiles is the first to need.
  Fetches::Cursor fetch_tiles(const Call& call, int64_t first, int64_t end, int64_t row, int64_t rows) const {
    Fetches& fetches = Fetches::fresh();
    for (size_t port : {0, 1}) {
      const Shape& shape = call.input(port).shape();
      const auto pixel_of = [&](int64_t tile) {
        const int64_t line = std::min(divide_up(tile, across_), conv_.image[0] * down_);
        return (line / down_ * shape[2] + std::min(line % down_ * m, shape[2])) * shape[3];
      };
      fetches.add(call.input(port).data<float>() + pixel_of(first) * shape[1] + (port == 0 ? row : 0),
                  pixel_of(end) - pixel_of(first), shape[1], port == 0 ? rows : std::min(shape[1], width));
    }
    return fetches.over(elements * (end - first) * rows / rows_per_pass);
  }

  // The transforms multiply every pixel of a tile by every one of its gradient. Where both are even, the
  // products that must cancel are no larger than those that each tap sums, unless a tap meets only padding.
  std::vector<uint8_t> even_tiles(const Call& call) const {
    std::vector<uint8_t> is_even(tiles());
    if (conv_.live_taps() < taps) return is_even;
    const Shape &image = conv_.image, &result = conv_.result, &pads = conv_.window.pads_begin;
    const PixelPeaks inputs(call.input(0).data<float>(), image[0], image[2], image[3], image[1]),
        gradients(call.input(1).data<float>(), result[0], result[2], result[3], result[1]);
    parallel_for(tiles(), PixelPeaks::tile_ns, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const ImageTile place = place_of(tile, result, 0, 0);
        const int64_t index = tile / across_ / down_;
        is_even[tile] = inputs.is_even(m + 2, index, place.y - pads[0], place.x - pads[1]) &&
                        gradients.is_even(m, index, place.y, place.x);
      }
    });
    return is_even;
  }

  // The first of a block's channels, and how many it has.
  std::pair<int64_t, int64_t> channels_of(const SumPart& part) const {
    const int64_t row = part.block * conv_.channels() / blocks_;
    return {row, (part.block + 1) * conv_.channels() / blocks_ - row};
  }

  std::vector<Link> links_of(const Integers& tiles, int64_t tap) const {
    const Shape &image = conv_.image, &result = conv_.result, &pads = conv_.window.pads_begin;
    std::vector<Link> links;
    for (int64_t tile : tiles) {
      const ImageTile place = place_of(tile, result, 0, 0);
      const int64_t index = tile / across_ / down_;
      for (int64_t y = place.y; y < std::min(place.y + m, result[2]); ++y) {
        for (int64_t x = place.x; x < std::min(place.x + m, result[3]); ++x) {
          const int64_t line = y + tap / 3 - pads[0], column = x + tap % 3 - pads[1];
          if (line < 0 || line >= image[2] || column < 0 || column >= image[3]) continue;
          links.push_back({((index * image[2] + line) * image[3] + column) * image[1],
                           ((index * result[2] + y) * result[3] + x) * result[1]});
        }
      }
    }
    return links;
  }

  void add_directly(const Call& call, const SumPart& part, const Integers& tiles) const {
    const auto [row, rows] = channels_of(part);
    const int64_t filters = conv_.filters(), panel = panel_width(filters);
    Fetches::Cursor nothing = Fetches::fresh().over(1);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const std::vector<Link> links = links_of(tiles, tap);
      for (int64_t column = 0; column < filters; column += panel) {
        correlate_links({.links = links,
                         .source = call.input(0).data<float>() + row,
                         .rows = rows,
                         .target = call.input(1).data<float>() + column,
                         .columns = std::min(panel, filters - column),
                         .sums = {part.sums + tap * conv_.tap_size() + row * filters + column, filters},
                         .adds = true},
                        nothing);
      }
    }
  }

  // `tiles` are among those of the chunk from `first` to `end`.
  void add_chunk(const Call& call, const SumPart& part, const Integers& tiles, int64_t first,
                 int64_t end) const {
    const auto [row, rows] = channels_of(part);
    const Shape& pads = conv_.window.pads_begin;
    const Scratch inputs(elements * tiles_stride), gradients(elements * tiles_stride);
    for (int64_t slot = 0; int64_t tile : tiles) {
      winograd_input(m, {inputs.data() + slot++ * width, tiles_stride}, image_of(call.input(0), tile) + row,
                     place_of(tile, conv_.image, pads[0], pads[1]), rows);
    }
    const int64_t filters = conv_.filters(), panel = panel_width(filters);
    Fetches::Cursor upcoming = fetch_tiles(call, end, 2 * end - first, row, rows);
    for (int64_t column = 0; column < filters; column += panel) {
      const int64_t columns = std::min(panel, filters - column);
      for (int64_t slot = 0; int64_t tile : tiles) {
        winograd_gradient({gradients.data() + slot++ * width, tiles_stride},
                          image_of(call.input(1), tile) + column, place_of(tile, conv_.result, 0, 0),
                          columns);
      }
      for_each_piece(0, rows, band_rows, [&](int64_t top, int64_t bottom) {
        add_band({std::span(links_).first(tiles.size()),
                  inputs.data() + top,
                  bottom - top,
                  gradients.data(),
                  columns,
                  {part.sums + (row + top) * filters + column, filters},
                  first > part.first},
                 upcoming);
      });
    }
  }

  // `band` has the first element's tiles, and the first tap's sums.
  void add_band(const LinkCorrelation& band, Fetches::Cursor& upcoming) const {
    const Scratch sums(elements * sums_stride);
    for (int64_t element = 0; element < elements; ++element) {
      correlate_links({band.links,
                       band.source + element * tiles_stride,
                       band.rows,
                       band.target + element * tiles_stride,
                       band.columns,
                       {sums.data() + element * sums_stride, width},
                       false},
                      upcoming);
    }
    for (int64_t row = 0; row < band.rows; ++row) {
      winograd_taps({band.sums.data + row * band.sums.stride, conv_.tap_size()},
                    {sums.data() + row * width, sums_stride}, band.columns, band.adds);
    }
  }

  ConvGeometry conv_;
  int64_t across_, down_, blocks_;
  std::vector<Link> links_;
};

void offer_correlation(Query& query) {
  if (!require_trainable(query, query.site.output())) return;
  const ConvGeometry conv(query.site);
  if (!require_winograd(query, conv.window, conv.groups, conv.channels())) return;
  offer_weights_gradient(query, WinogradCorrelation(query.site).nanoseconds(),
                         [](const Site& site) { return WinogradCorrelation(site); });
}

const KernelRegistration registration{
    {.name = "conv.winograd4_taps",
     .ops = {"Conv", "ConvImageGradient"},
     .target = Target::cpu,
     .offer = offer_convolution},
    {.name = "conv.winograd4_weights",
     .ops = {"ConvWeightsGradient"},
     .target = Target::cpu,
     .offer = offer_correlation},
};

}  // namespace
}  // namespace actorflow
