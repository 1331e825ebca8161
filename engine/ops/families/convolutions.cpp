// Convolutions of floats, as matmuls of filters and patches.
#include "engine/check.hpp"
#include "engine/ops/backward.hpp"
#include "engine/ops/channels.hpp"
#include "engine/ops/convolution.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/gradient_window.hpp"
#include "engine/ops/long_sums.hpp"
#include "engine/ops/placing.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

template <class T>
void add_tap(T* sums, const T* image, int64_t length, int64_t step, T weight) {
  if (step == 1) return vector_loop(length, [=](int64_t i) { sums[i] += weight * image[i]; });
  for (int64_t i = 0; i < length; ++i) sums[i] += weight * image[i * step];
}

// Where each channel has one filter of its own, patches would cost more than they save.
template <class T>
void convolve_depthwise(const Call& call) {
  const Tensor& output = call.output();
  const Taps taps(convolution_window(call), call.input(0).shape(), output.shape());
  const int64_t channels = output.shape()[1];
  taps.for_each_strip(output.shape()[0] * channels, [&](const PlaneStrip& strip, int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const T* weights = call.input(1).data<T>() + plane % channels * taps.count();
      const T* image = call.input(0).data<T>() + plane * taps.image_size();
      T* sums = output.data<T>() + plane * taps.position_count() + strip.first;
      std::fill_n(sums, strip.length, call.has_input(2) ? call.input(2).data<T>()[plane % channels] : 0);
      for (const TapRun& run : strip.runs)
        add_tap(sums + run.position, image + run.element, run.length, strip.step, weights[run.tap]);
    }
  });
}

void convolve(const Call& call) {
  const Shape& weights = call.input(1).shape();
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
    const bool is_depthwise = weights[1] == 1 && weights[0] == call.input(0).shape()[1];
    if (is_depthwise && split_at(weights, 1).inner <= max_plain_terms) return convolve_depthwise<T>(call);
    for_each_patch_matrix<T>(call, 1, call.input(0).data<T>(), 0, [&](const auto& strip, auto patches) {
      apply_filters(call, 2, strip, patches);
    });
  });
}

void transposed_shapes(Site& site) {
  const Window window = transposed_window(site);
  const Dims weights = site.dims(1);
  check(may_equal(site.dims(0)[1], weights[0]), "the weights are for {} input channels", weights[0]);
  set_filtered_dims(site, weights[1] * group_count(site, weights[0]), window, 2);
}

template <class T>
void scatter_patches(T* images, int64_t channels, Matrix<T> patches, const Taps& taps,
                     const std::vector<TapRun>& runs) {
  const int64_t tap_count = taps.count(), step = taps.step();
  parallel_for(channels, 0.5 * tap_count * patches.row_stride, [&](int64_t begin, int64_t end) {
    for (int64_t channel = begin; channel < end; ++channel) {
      T* image = images + channel * taps.image_size();
      for (const TapRun run : runs) {
        const T* from = &patches(channel * tap_count + run.tap, run.position);
        for (int64_t i = 0; i < run.length; ++i) image[run.element + i * step] += from[i];
      }
    }
  });
}

// One group of one image. Neighbouring strips add to the same elements, so they take turns.
template <class T>
void spread_group(T* output, const T* input, const T* weights, int64_t inputs, int64_t outputs,
                  const Taps& taps) {
  const int64_t rows = outputs * taps.count(), positions = taps.position_count();
  const Strips strips = patch_strips(positions, rows);
  const Tensor scratch(dtype_of<T>(), {rows, strips.width()});
  const Matrix<T> patches{scratch.data<T>(), strips.width()};
  for (int64_t strip = 0; strip < strips.count(); ++strip) {
    const int64_t first = strips.first(strip), length = strips.length(strip);
    multiply<T>({rows, length, inputs, {weights, 1, rows}, {input + first, positions}, patches});
    scatter_patches(output, outputs, patches, taps, taps.runs(first, length));
  }
}

template <class T>
void spread_images(const Call& call, const Window& window, const Tensor* biases, const Tensor& output) {
  const Tensor input = cast(call.input(0), dtype_of<T>()), weights = cast(call.input(1), dtype_of<T>());
  const Reals starts = biases != nullptr ? to_reals(*biases) : Reals(output.shape()[1]);
  const Taps taps(window, output.shape(), input.shape());
  const int64_t groups = group_count(call, weights.shape()[0]);
  const int64_t inputs = weights.shape()[0] / groups, outputs = weights.shape()[1];
  const int64_t positions = taps.position_count(), image_size = taps.image_size();
  const double group_ns = matmul_ns(outputs * taps.count(), positions, inputs + 16);
  parallel_for(input.shape()[0] * groups, group_ns, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t group = item % groups;
      T* images = output.data<T>() + item * outputs * image_size;
      for (int64_t channel = 0; channel < outputs; ++channel)
        std::fill_n(images + channel * image_size, image_size,
                    static_cast<T>(starts[group * outputs + channel]));
      spread_group(images, input.data<T>() + item * inputs * positions,
                   weights.data<T>() + group * inputs * outputs * taps.count(), inputs, outputs, taps);
    }
  });
}

void spread(const Call& call, const Window& window, const Tensor* biases) {
  if (count_of(window.kernel) <= max_plain_terms)
    return dispatch<dtypes::floats>(
        call.dtype(0), [&]<class T>() { spread_images<T>(call, window, biases, call.output()); });
  // Each element adds up its taps in order.
  const Tensor wide(DType::float64, call.output().shape());
  spread_images<double>(call, window, biases, wide);
  cast_into(call.output(), wide);
}

void convolve_transposed(const Call& call) {
  spread(call, transposed_window(call), call.has_input(2) ? &call.input(2) : nullptr);
}

double transposed_work(const Site& site) {
  const Dims weights = site.dims(1);
  return 2.0 * static_cast<double>((product(site.dims(0)) * product(std::span(weights).subspan(1))).size());
}

// The gradient at a Conv's image, from that at its result, its weights and the image's shape.
void image_gradient_shapes(Site& site) {
  const Dims image = site.elements(2), weights = site.dims(1);
  check(weights.size() == image.size() && weights.size() >= 3, "the weights do not have the image's rank");
  check_result_gradient(site, 0, image, weights[0]);
  check(may_equal(image[1], weights[1] * group_count(site, weights[0])) &&
            may_equal(Dims(weights.begin() + 2, weights.end()), to_dims(window_over(site, image).kernel)),
        "the weights do not fit the image and the window");
  site.set_dims(0, image);
}

void compute_image_gradient(const Call& call) {
  spread(call, window_over(call, to_dims(call.output().shape())), nullptr);
}

// The gradient at a Conv's weights, from its image and the gradient at its result.
void weights_gradient_shapes(Site& site) {
  Dims dims = to_dims(pooling_window(site).kernel);
  check(site.rank(1) == site.rank(0), "the gradient does not have the image's rank");
  const Dim channels = site.dims(0)[1], filters = site.dims(1)[1];
  check_result_gradient(site, 1, site.dims(0), filters);
  group_count(site, filters);
  dims.insert(dims.begin(), {filters, exact_divide(channels, group_count(site, channels))});
  site.set_dims(0, dims);
}

template <class T>
void correlate(std::span<double> sums, const T* image, const T* gradient, std::span<const TapRun> runs,
               int64_t step) {
  for (const TapRun run : runs) {
    double sum = 0;
    for (int64_t i = 0; i < run.length; ++i)
      sum += double{gradient[run.position + i]} * image[run.element + i * step];
    sums[run.tap] += sum;
  }
}

template <class T>
void weights_gradient(const Call& call) {
  const Tensor &image = call.input(0), &gradient = call.input(1);
  const Taps taps(pooling_window(call), image.shape(), gradient.shape());
  const std::vector<TapRun> runs = taps.runs(0, taps.position_count());
  const int64_t batch = image.shape()[0], channels = image.shape()[1], filters = gradient.shape()[1];
  const int64_t groups = group_count(call, filters), members = channels / groups;
  parallel_for(
      filters * members, batch * taps.position_count() * taps.count(), [&](int64_t begin, int64_t end) {
        std::vector<double> sums;
        for (int64_t item = begin; item < end; ++item) {
          const int64_t filter = item / members,
                        channel = filter / (filters / groups) * members + item % members;
          sums.assign(taps.count(), 0);
          for (int64_t n = 0; n < batch; ++n) {
            correlate(sums, image.data<T>() + (n * channels + channel) * taps.image_size(),
                      gradient.data<T>() + (n * filters + filter) * taps.position_count(), runs, taps.step());
          }
          std::ranges::copy(sums, call.output().data<T>() + item * taps.count());
        }
      });
}

void compute_weights_gradient(const Call& call) {
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() { weights_gradient<T>(call); });
}

double weights_gradient_work(const Site& site) {
  return 2.0 * site.input(1).nominal_count() *
         static_cast<double>(split_at(site.output().nominal_shape(), 0).inner);
}

// The node's attributes, with the kernel's sizes among them.
Attributes sized_attributes(Backward& b) {
  const auto kernel = std::span(b.input(1).dims()).subspan(2);
  check<Unsupported>(all_fixed(kernel), "the size of its kernel is not known before the run");
  Attributes attributes = b.attributes();
  attributes.set("kernel_shape", to_shape(kernel));
  return attributes;
}

void conv_gradient(Backward& b) {
  const Symbol x = b.input(0), dy = b.gradient();
  const Attributes attributes = sized_attributes(b);
  if (b.wants(0)) b.give(0, b.op("ConvImageGradient", {dy, b.input(1), b.shape_of(x)}, attributes));
  if (b.wants(1)) b.give(1, b.op("ConvWeightsGradient", {x, dy}, attributes));
  if (b.wants(2)) b.give(2, sum_by_channel(dy));
}

// A ConvTranspose is the image's gradient of a Conv, so that Conv is its gradient.
void transposed_gradient(Backward& b) {
  const Attributes own = sized_attributes(b);
  check<Unsupported>(!own.has("output_shape") || all_fixed(std::span(b.input(0).dims()).subspan(2)),
                     "it has an output_shape, and the size of its image is not known before the run");
  const Window window = transposed_window(b.site());
  Symbol dy = b.gradient();
  if (b.wants(2)) b.give(2, sum_by_channel(dy));
  Integers pads = window.pads_begin;
  for (int64_t axis = 2; int64_t pad : window.pads_end) {
    // No tap reaches what extends the result.
    if (pad < 0) dy = b.op("Slice", {dy, b.integers({0}), b.integers({pad}), b.integers({axis})});
    pads.push_back(std::max<int64_t>(pad, 0));
    ++axis;
  }
  const Attributes attributes{{"kernel_shape", window.kernel},
                              {"strides", window.strides},
                              {"dilations", window.dilations},
                              {"pads", pads},
                              {"group", own.integer("group", 1)}};
  if (b.wants(0)) b.give(0, b.op("Conv", {dy, b.input(1)}, attributes));
  if (b.wants(1)) b.give(1, b.op("ConvWeightsGradient", {dy, b.input(0)}, attributes));
}

void convolution_sharding(Placing& p) {
  if (p.site.attributes().integer("group", 1) != 1) return;
  p.split({ShardedAxis::input(1, 0), ShardedAxis::input(2, 0), ShardedAxis::output(0, 1)});
  Strategy& inner = p.split({ShardedAxis::input(0, 1), ShardedAxis::input(1, 1)});
  inner.result = Strategy::summands;
  inner.addend = 2;
}

const OperatorFamily family{"Convolutions",
                            {
                                {.name = "Conv",
                                 .inputs = {2, 3},
                                 .traits = {Trait::convolution},
                                 .types = rules::same_dtypes,
                                 .shapes = [](Site& site) { convolution_shapes(site, 1, 2); },
                                 .compute = convolve,
                                 .work = [](const Site& site) { return convolution_work(site, 1); },
                                 .gradient = conv_gradient,
                                 .sharding = convolution_sharding},
                                {.name = "ConvTranspose",
                                 .inputs = {2, 3},
                                 .traits = {Trait::convolution},
                                 .types = rules::same_dtypes,
                                 .shapes = transposed_shapes,
                                 .compute = convolve_transposed,
                                 .work = transposed_work,
                                 .gradient = transposed_gradient},
                                {.name = "ConvImageGradient",
                                 .inputs = {3},
                                 .in_onnx = false,
                                 .types = [](Site& site) { site.require_same_dtype({0, 1}); },
                                 .shapes = image_gradient_shapes,
                                 .compute = compute_image_gradient,
                                 .work = transposed_work},
                                {.name = "ConvWeightsGradient",
                                 .inputs = {2},
                                 .in_onnx = false,
                                 .types = rules::same_dtypes,
                                 .shapes = weights_gradient_shapes,
                                 .compute = compute_weights_gradient,
                                 .work = weights_gradient_work},
                            }};

}  // namespace
}  // namespace actorflow
