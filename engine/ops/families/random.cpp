// Operators that draw random numbers. Each element has its own draw, so the threads' shares do not matter.
#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/derivatives.hpp"
#include "engine/ops/draws.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/lines.hpp"
#include "engine/ops/placing.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

constexpr DTypeSet any_float = dtypes::floats | dtypes::halves;

// Sets element i of `output` to `draw(i, the index of its random number)`, by way of `T` where the output has
// another dtype.
template <class T, class Draw>
void draw_into(const Call& call, const Tensor& output, const Draw& draw) {
  const bool is_direct = output.dtype() == dtype_of<T>();
  const Tensor drawn = is_direct ? output : Tensor(dtype_of<T>(), output.shape());
  for_each_draw_run(call, output.shape(), library_call_ns, [&draw, to = drawn.data<T>()](DrawRun run) {
    for (int64_t i = 0; i < run.length; ++i)
      to[run.first + i] = static_cast<T>(draw(run.first + i, run.index + i));
  });
  if (!is_direct) cast_into(output, drawn);
}

// The attribute `dtype`, which must be in `allowed`. Without it or a fallback, the dtype is input 0's.
std::function<void(Site&)> chosen_dtype(DTypeSet allowed, std::optional<DType> fallback = {}) {
  return [=](Site& site) {
    const int64_t code = site.attributes().integer("dtype", onnx_code(fallback ? *fallback : site.dtype(0)));
    const DType dtype = dtype_from_onnx(code);
    check(allowed.contains(dtype), "it cannot draw {} values", dtype);
    site.set_dtype(0, dtype);
  };
}

void draw_normal(const Call& call) {
  const double mean = call.attributes().real("mean", 0), scale = call.attributes().real("scale", 1);
  const RandomStream stream = call.random();
  dispatch<dtypes::floats>(call.output().dtype(), [&]<class T>() {
    draw_into<T>(call, call.output(),
                 [&](int64_t, int64_t index) { return mean + scale * stream.normal(index); });
  });
}

void draw_uniform(const Call& call) {
  const double low = call.attributes().real("low", 0), high = call.attributes().real("high", 1);
  check(low <= high, "low {} is above high {}", low, high);
  const RandomStream stream = call.random();
  dispatch<dtypes::floats>(call.output().dtype(), [&]<class T>() {
    // Rounding must not reach the open end of the range.
    const T last = std::nextafter(static_cast<T>(high), static_cast<T>(low));
    draw_into<T>(call, call.output(), [&](int64_t, int64_t index) {
      return std::min<T>(low + (high - low) * stream.uniform(index), last);
    });
  });
}

// Each rank draws the numbers that belong to its part.
void draw_own_part(Placing& p) {
  rules::split_elementwise(p);
  for (Strategy& strategy : p.strategies)
    strategy.rewrite = [](OwnPart& part) {
      set_split(part.node.attributes, part.output_sharding, part.group == "context" ? "context_" : "");
    };
}

Operator generator(const char* name, void (*draw)(const Call&)) {
  return {.name = name,
          .inputs = {0},
          .kind = Kind::random,
          .types = chosen_dtype(any_float, DType::float32),
          .shapes = [](Site& site) { site.set_dims(0, to_dims(site.attributes().integers("shape"))); },
          .compute = draw};
}

Operator generator_like(const char* name, void (*draw)(const Call&)) {
  return {.name = name,
          .kind = Kind::random,
          .dtypes = dtypes::numbers | dtypes::booleans,
          .types = chosen_dtype(any_float),
          .shapes = rules::same_shape,
          .compute = draw,
          .gradient = no_gradient,
          .sharding = draw_own_part};
}

void draw_bernoulli(const Call& call) {
  const RandomStream stream = call.random();
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
    const T* chance = call.input(0).data<T>();
    draw_into<bool>(call, call.output(),
                    [&](int64_t i, int64_t index) { return stream.uniform(index) < chance[i]; });
  });
}

void multinomial_shapes(Site& site) {
  const Dims dims = site.dims(0);
  check(dims.size() == 2 && dims[1] != 0, "the input must have a row of one or more classes for each case");
  const int64_t samples = site.attributes().integer("sample_size", 1);
  check(samples >= 0, "sample_size {} is negative", samples);
  site.set_dims(0, {dims[0], samples});
}

// The running totals of the weights of the classes, whose logarithms the input holds.
Tensor cumulative_weights(const Tensor& input) {
  Tensor totals(DType::float64, input.shape());
  map_lines<double>(totals, cast(input, DType::float64), split_at(input.shape(), 1), library_call_ns,
                    [](double* total, std::span<const double> logits) {
                      const double peak = largest_of(logits);
                      check(std::isfinite(peak), "the largest log-probability of a case is {}", peak);
                      double sum = 0;
                      for (double logit : logits) *total++ = sum += std::exp(logit - peak);
                    });
  return totals;
}

void draw_multinomial(const Call& call) {
  const Tensor totals = cumulative_weights(call.input(0));
  const int64_t classes = totals.shape()[1], samples = call.output().shape()[1];
  const RandomStream stream = call.random();
  draw_into<int64_t>(call, call.output(), [&](int64_t i, int64_t index) {
    const auto row = totals.values<double>().subspan(i / samples * classes, classes);
    return std::ranges::lower_bound(row, (1 - stream.uniform(index)) * row.back()) - row.begin();
  });
}

void dropout_shapes(Site& site) {
  rules::same_shape(site);
  site.set_dims(1, site.dims(0));
}

// Training draws far more masks than inference does, and has a cheaper source for them.
void draw_mask(const Call& call, double ratio, const Tensor& mask) {
  if (call.run_context().samples.total == 0 && !call.attributes().has("batch_axis")) {
    const RandomStream stream = call.random();
    return draw_into<bool>(call, mask,
                           [&](int64_t, int64_t index) { return stream.uniform(index) >= ratio; });
  }
  for_each_mask_run(call, ratio, 1, [kept = mask.data<bool>()](MaskRun run) {
    vector_loop(run.length, [=](int64_t i) { kept[run.first + i] = run.keeps(i); });
  });
}

void compute_dropout(const Call& call) {
  const Tensor& input = call.input(0);
  const double ratio = call.integer(2, 0) != 0 ? call.real(1, 0.5) : 0;
  check(ratio >= 0 && ratio < 1, "the ratio {} is not in [0, 1)", ratio);
  if (ratio == 0 && !call.has_output(1)) return call.output().copy_from(input);
  const Tensor mask(DType::boolean, input.shape());
  draw_mask(call, ratio, mask);
  if (call.has_output(1)) cast_into(call.output(1), mask);
  dispatch<dtypes::floats>(input.dtype(), [&]<class T>() {
    map_elements<T, T, uint8_t>(
        call.output(), {&input, &mask},
        [scale = static_cast<T>(1 / (1 - ratio))](T x, uint8_t kept) { return x * (scale * kept); });
  });
}

// A backward node draws what its forward node drew, so no mask is kept.
void dropout_gradient(Backward& b) {
  b.give(0, b.op("Dropout", {b.gradient(), b.input(1), b.input(2)}, b.attributes()));
}

const OperatorFamily family{
    "Random numbers",
    {
        generator("RandomNormal", draw_normal),
        generator("RandomUniform", draw_uniform),
        generator_like("RandomNormalLike", draw_normal),
        generator_like("RandomUniformLike", draw_uniform),
        {.name = "Bernoulli",
         .kind = Kind::random,
         .types = chosen_dtype(dtypes::all),
         .shapes = rules::same_shape,
         .compute = draw_bernoulli,
         .gradient = no_gradient,
         .sharding = draw_own_part},
        {.name = "Multinomial",
         .kind = Kind::random,
         .types = chosen_dtype({DType::int32, DType::int64}, DType::int32),
         .shapes = multinomial_shapes,
         .compute = draw_multinomial},
        {.name = "Dropout",
         .inputs = {1, 3},
         .outputs = {1, 2},
         .kind = Kind::random,
         .types = [](Site& site) { site.set_dtype(1, site.opset() < 10 ? site.dtype(0) : DType::boolean); },
         .shapes = dropout_shapes,
         .compute = compute_dropout,
         .gradient = dropout_gradient,
         .sharding = draw_own_part},
    }};

}  // namespace
}  // namespace actorflow
