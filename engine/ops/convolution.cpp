#include "engine/ops/convolution.hpp"

#include "engine/check.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

constexpr int64_t cached_values = 1 << 17;

template <class T>
void gather_patches(Matrix<T> patches, const T* image, T padding, const Taps& taps, const PatchStrip& strip) {
  const std::vector<TapRun> runs = taps.runs(strip.position, strip.columns);
  const int64_t tap_count = taps.count(), image_size = taps.image_size(), step = taps.step();
  for (int64_t row = 0; row < strip.depth; row += tap_count, image += image_size) {
    std::fill_n(&patches(row, 0), tap_count * strip.columns, padding);
    for (const TapRun run : runs) {
      T* __restrict to = &patches(row + run.tap, run.position);
      const T* from = image + run.element;
      if (step == 1) {
        std::copy_n(from, run.length, to);
      } else {
        for (int64_t i = 0; i < run.length; ++i) to[i] = from[i * step];
      }
    }
  }
}

}  // namespace

int64_t group_count(const Operands& node, Dim channels, std::string_view attribute) {
  const int64_t groups = node.attributes().integer(attribute, 1);
  check(groups >= 1 && (!channels.is_fixed() || channels.size() % groups == 0),
        "{} {} does not divide {} channels", attribute, groups, channels);
  return groups;
}

void set_filtered_dims(Site& site, Dim channels, const Window& window, size_t bias_port) {
  Dims dims{site.dims(0)[0], channels};
  dims.insert(dims.end(), window.output.begin(), window.output.end());
  site.set_dims(0, std::move(dims));
  check(!site.has_input(bias_port) || may_equal(site.dims(bias_port), {channels}),
        "the bias must hold one value for each of {} channels", channels);
}

void convolution_shapes(Site& site, size_t weights_port, size_t bias_port) {
  const Window window = convolution_window(site, weights_port);
  const Dims weights = site.dims(weights_port);
  const Dim channels = weights[1] * group_count(site, weights[0]);
  check(may_equal(site.dims(0)[1], channels), "the weights are for {} input channels", channels);
  set_filtered_dims(site, weights[0], window, bias_port);
}

double convolution_work(const Site& site, size_t weights_port) {
  const Dims weights = site.dims(weights_port);
  return 2.0 * static_cast<double>(product(*site.output().dims).size()) *
         static_cast<double>(product(std::span(weights).subspan(1)).size());
}

Strips patch_strips(int64_t positions, int64_t depth) {
  return {positions, std::clamp<int64_t>(cached_values / (depth + 1), 128, 2048)};
}

void for_each_strip(const Call& call, size_t weights_port,
                    const std::function<void(const PatchStrip&)>& body) {
  const Shape& output = call.output().shape();
  const int64_t groups = group_count(call, output[1]), rows = output[1] / groups;
  const int64_t positions = split_at(output, 1).inner, depth = call.input(weights_port).count() / output[1];
  const Strips strips = patch_strips(positions, depth);
  const double strip_ns = matmul_ns(rows + 16, strips.width(), depth);
  parallel_for(output[0] * groups * strips.count(), strip_ns, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t strip = item % strips.count(), block = item / strips.count();
      body({.image = block / groups,
            .group = block % groups,
            .filter = block % groups * rows,
            .position = strips.first(strip),
            .rows = rows,
            .columns = strips.length(strip),
            .depth = depth,
            .output_offset = block * rows * positions + strips.first(strip),
            .output_stride = positions});
    }
  });
}

template <class T>
void for_each_patch_matrix(const Call& call, size_t weights_port, const T* images, T padding,
                           const std::function<void(const PatchStrip&, Matrix<const T>)>& body) {
  const Shape& input = call.input(0).shape();
  const Taps taps(convolution_window(call, weights_port), input, call.output().shape());
  const int64_t group_channels = call.input(weights_port).shape()[1];
  for_each_strip(call, weights_port, [&](const PatchStrip& strip) {
    const T* image = images + (strip.image * input[1] + strip.group * group_channels) * taps.image_size();
    if (taps.is_pointwise()) return body(strip, {image + strip.position, taps.image_size()});
    const Tensor patches(dtype_of<T>(), {strip.depth, strip.columns});
    gather_patches<T>({patches.data<T>(), strip.columns}, image, padding, taps, strip);
    body(strip, {patches.data<T>(), strip.columns});
  });
}

template void for_each_patch_matrix(const Call&, size_t, const float*, float,
                                    const std::function<void(const PatchStrip&, Matrix<const float>)>&);
template void for_each_patch_matrix(const Call&, size_t, const double*, double,
                                    const std::function<void(const PatchStrip&, Matrix<const double>)>&);
template void for_each_patch_matrix(const Call&, size_t, const int8_t*, int8_t,
                                    const std::function<void(const PatchStrip&, Matrix<const int8_t>)>&);

}  // namespace actorflow
