// The losses that a trainer attaches. Each gives a sum over the batch, and a count of what it summed.
#include <cmath>

#include "engine/check.hpp"
#include "engine/ops/backward.hpp"
#include "engine/ops/cross_entropy.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/lines.hpp"
#include "engine/ops/placing.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

void set_totals(const Call& call, double sum, int64_t count) {
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
    *call.output(0).data<T>() = static_cast<T>(sum);
    *call.output(1).data<T>() = static_cast<T>(count);
  });
}

void check_labels(Site& site, const Dims& expected) {
  check(may_equal(site.dims(1), expected), "the labels have the shape {}, and an output of {} needs {}",
        site.dims(1), site.dims(0), expected);
}

Dims case_dims(const Site& site) {
  Dims dims = site.dims(0);
  dims.erase(dims.begin() + site.axis());
  return dims;
}

void cross_entropy_types(Site& site) { check(site.dtype(1) == DType::int64, "the labels must be int64"); }

// Output 2 is the logarithm of the softmax's divisor for each case, which the gradient needs again.
void cross_entropy_shapes(Site& site) {
  for (size_t port : {0, 1}) site.set_dims(port, {});
  check(site.dims(0)[site.axis()] != 0, "there are no classes");
  check_labels(site, case_dims(site));
  site.set_dims(2, case_dims(site));
}

void compute_cross_entropy(const Call& call) {
  const Cases cases(call);
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
    map_lines<T>(call.output(2), call.input(0), split_at(call.input(0).shape(), call.axis()), library_call_ns,
                 [](T* result, std::span<const T> line) {
                   const double peak = largest_of(line);
                   *result = static_cast<T>(
                       peak + std::log(sum_of(line, [=](double x) { return std::exp(x - peak); })));
                 });
  });
  cases.write_totals(call);
}

void cross_entropy_gradient(Backward& b) {
  const Symbol slope =
      b.op("CrossEntropyGradient", {b.input(0), b.input(1), b.output(2), b.gradient()}, b.attributes());
  if (!b.has_gradient(2)) return b.give(0, slope);
  const auto axis = static_cast<int64_t>(b.site().axis());
  b.give(0, slope + b.op("Softmax", {b.input(0)}, {{"axis", axis}}) *
                        b.op("Unsqueeze", {b.gradient(2), b.integers({axis})}));
}

void gradient_shapes(Site& site) {
  rules::same_shape(site);
  site.require_same_dtype({0, 2, 3});
  check_labels(site, case_dims(site));
  check(may_equal(site.dims(2), case_dims(site)) && site.rank(3) == 0,
        "it needs a log-sum-exp for each case, and one scalar gradient");
}

template <class T>
void compute_gradient(const Call& call) {
  const Cases cases(call);
  const T *logits = call.input(0).data<T>(), *log_sums = call.input(2).data<T>(),
          seed = *call.input(3).data<T>();
  T* result = call.output().data<T>();
  parallel_for(cases.count(), library_call_ns * cases.classes(), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      for (int64_t label = 0, at = cases.offset(index); label < cases.classes();
           ++label, at += cases.stride()) {
        const T target = label == cases.label(index) ? 1 : 0;
        result[at] = cases.is_ignored(index) ? 0 : seed * (std::exp(logits[at] - log_sums[index]) - target);
      }
    }
  });
}

void squared_error_shapes(Site& site) {
  for (size_t port : {0, 1}) site.set_dims(port, {});
  check_labels(site, site.dims(0));
}

void compute_squared_error(const Call& call) {
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
    const Tensor errors(call.dtype(0), call.input(0).shape());
    map_elements<T, T, T>(errors, {&call.input(0), &call.input(1)}, std::minus{});
    set_totals(call, sum_of_squares<T>(errors.values<T>()), errors.count());
  });
}

void squared_error_gradient(Backward& b) {
  const Symbol slope = (b.input(0) - b.input(1)) * 2 * b.gradient();
  b.give(0, slope);
  if (b.wants(1)) b.give(1, -slope);
}

void squared_error_sharding(Placing& p) {
  for (size_t axis = 0; p.splits_tokens && axis < p.site.rank(0); ++axis)
    p.split({ShardedAxis::input(0, axis), ShardedAxis::input(1, axis)}).result = Strategy::summands;
}

double work_for_each_logit(const Site& site) { return 4 * site.input(0).nominal_count(); }

// No rank ever holds all the logits (engine/ops/families/condensed_logits.cpp).
void exchange_condensed_logits(OwnPart& part) {
  Attributes attributes{{"size", part.ranks},
                        {"ignore_label", part.node.attributes.integer("ignore_label", -100)}};
  set_split(attributes, part.input_sharding);
  const auto own = part.op_with_outputs(2, "CondenseLogits", {part.input(0), part.input(1)}, attributes);
  part.node.inputs = {part.gathered(own[0], {Sharding::split, part.input_sharding.axis}).id, own[1].id};
  part.node.attributes.set("ignore_label", -1);
}

void cross_entropy_sharding(Placing& p) {
  for (size_t axis = 0; p.splits_tokens && axis < p.site.rank(1); ++axis) {
    p.split({ShardedAxis::input(0, axis < p.site.axis() ? axis : axis + 1), ShardedAxis::input(1, axis),
             ShardedAxis::output(2, axis)})
        .result = Strategy::summands;
  }
  if (p.site.axis() + 1 != p.site.rank(0)) return;
  Strategy& strategy = p.split({ShardedAxis::input(0, p.site.axis())});
  strategy.result = Strategy::whole;
  strategy.rewrite = exchange_condensed_logits;
}

const OperatorFamily family{"Losses",
                            {
                                {.name = "CrossEntropy",
                                 .inputs = {2},
                                 .outputs = {3},
                                 .in_onnx = false,
                                 .types = cross_entropy_types,
                                 .shapes = cross_entropy_shapes,
                                 .compute = compute_cross_entropy,
                                 .work = work_for_each_logit,
                                 .gradient = cross_entropy_gradient,
                                 .sharding = cross_entropy_sharding},
                                {.name = "CrossEntropyGradient",
                                 .inputs = {4},
                                 .in_onnx = false,
                                 .types = cross_entropy_types,
                                 .shapes = gradient_shapes,
                                 .compute =
                                     [](const Call& call) {
                                       dispatch<dtypes::floats>(
                                           call.dtype(0), [&]<class T>() { compute_gradient<T>(call); });
                                     },
                                 .work = work_for_each_logit},
                                {.name = "SquaredError",
                                 .inputs = {2},
                                 .outputs = {2},
                                 .in_onnx = false,
                                 .types = rules::same_dtypes,
                                 .shapes = squared_error_shapes,
                                 .compute = compute_squared_error,
                                 .gradient = squared_error_gradient,
                                 .sharding = squared_error_sharding},
                            }};

}  // namespace

Cases::Cases(const Call& call)
    : split_(split_at(call.input(0).shape(), call.axis())),
      labels_(call.input(1).values<int64_t>()),
      ignored_(call.attributes().integer("ignore_label", -100)) {
  for (int64_t label : labels_) {
    check(label == ignored_ || (label >= 0 && label < classes()),
          "the label {} is not one of the {} classes, 0 to {}, nor the ignored label {}", label, classes(),
          classes() - 1, ignored_);
  }
}

void Cases::write_totals(const Call& call) const {
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
    const T *logits = call.input(0).data<T>(), *log_sums = call.output(2).data<T>();
    double sum = 0;
    int64_t counted = 0;
    for (int64_t index = 0; index < count(); ++index) {
      if (is_ignored(index)) continue;
      sum += static_cast<double>(log_sums[index]) - logits[offset(index) + label(index) * stride()];
      ++counted;
    }
    set_totals(call, sum, counted);
  });
}

}  // namespace actorflow
