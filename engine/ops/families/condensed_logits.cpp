// Cross-entropy over classes that are split between ranks. For each case, a rank condenses its logits to two:
// the log-sum-exp of those that are not the label's, and the label's own if it has that. All ranks' pairs,
// side by side, have the same cross-entropy as all their logits.
#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/mesh/shards.hpp"
#include "engine/ops/backward.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/exponential.hpp"
#include "engine/ops/lines.hpp"
#include "engine/ops/own_rank.hpp"
#include "engine/ops/placing.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

enum Input : uint8_t { logits, labels, pairs, pair_gradients };

// A logit that counts for nothing. It is finite, so that differences of two are numbers.
template <class T>
constexpr T nothing = -1e30F;

struct Label {
  /// Among all ranks' pairs, or -1 if it is ignored.
  int64_t condensed = -1;
  /// Among this rank's logits, or their number if it is not there.
  int64_t own;
};

std::vector<Label> labels_of(const Call& call) {
  const int64_t width = call.input(logits).shape().back(), classes = width * rank_count(call);
  const int64_t run = run_length(split_in(call.attributes()), classes), share = run / rank_count(call);
  const int64_t ignored = call.attributes().integer("ignore_label"), place = own_place(call);
  std::vector<Label> found;
  for (int64_t label : call.input(labels).values<int64_t>()) {
    check(label == ignored || (label >= 0 && label < classes),
          "the label {} is not one of the {} classes, 0 to {}, nor the ignored label {}", label, classes,
          classes - 1, ignored);
    const int64_t owner = label == ignored ? -1 : label % run / share;
    found.push_back({2 * owner + 1, owner == place ? label / run * share + label % share : width});
  }
  return found;
}

void check_cases(Site& site) {
  Dims cases = site.dims(logits);
  check(!cases.empty() && cases.back() != 0, "there are no classes");
  cases.pop_back();
  check(site.dtype(labels) == DType::int64 && may_equal(site.dims(labels), cases),
        "the labels must be int64, of the shape {}", cases);
}

Dims pair_dims(const Site& site) {
  Dims dims = site.dims(logits);
  dims.back() = 2;
  return dims;
}

void condense_shapes(Site& site) {
  check_cases(site);
  site.set_dims(0, pair_dims(site));
  site.set_dims(1, site.dims(labels));
}

template <class T>
T log_sum_exp(std::span<T> line) {
  const T peak = largest_of<T>(line);
  vector_loop(std::ssize(line),
              [data = line.data(), peak](int64_t i) { data[i] = exponential::decay(data[i] - peak); });
  return static_cast<T>(peak + std::log(sum_of<T>(line)));
}

template <class T>
void condense(const Call& call) {
  const auto cases = labels_of(call);
  const int64_t width = call.input(logits).shape().back();
  std::ranges::transform(cases, call.output(1).data<int64_t>(), &Label::condensed);
  parallel_for(std::ssize(cases), 2.0 * width, [&](int64_t begin, int64_t end) {
    std::vector<T> line(width + 1);
    for (int64_t index = begin; index < end; ++index) {
      T* pair = call.output().data<T>() + 2 * index;
      std::copy_n(call.input(logits).data<T>() + index * width, width, line.begin());
      line[width] = nothing<T>;
      pair[1] = std::exchange(line[cases[index].own], nothing<T>);
      pair[0] = log_sum_exp<T>(line);
    }
  });
}

void gradient_shapes(Site& site) {
  check_cases(site);
  site.require_same_dtype({logits, pairs, pair_gradients});
  check(may_equal(site.dims(pairs), pair_dims(site)) && may_equal(site.dims(pair_gradients), pair_dims(site)),
        "it needs a pair and its gradient for each case");
  rules::same_shape(site);
}

template <class T>
void spread_gradient(const Call& call) {
  const auto cases = labels_of(call);
  const int64_t width = call.input(logits).shape().back();
  parallel_for(std::ssize(cases), width, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const T *line = call.input(logits).data<T>() + index * width,
              *slopes = call.input(pair_gradients).data<T>() + 2 * index;
      T* result = call.output().data<T>() + index * width;
      vector_loop(width, [=, rest = call.input(pairs).data<T>()[2 * index], slope = slopes[0]](int64_t i) {
        result[i] = slope * exponential::decay(std::min<T>(line[i] - rest, 0));
      });
      if (cases[index].own < width) result[cases[index].own] = slopes[1];
    }
  });
}

const OperatorFamily family{
    "Tensor parallelism",
    {
        by_rank({.name = "CondenseLogits",
                 .inputs = {2},
                 .outputs = {2},
                 .types = [](Site& site) { site.set_dtype(1, DType::int64); },
                 .shapes = condense_shapes,
                 .compute =
                     [](const Call& call) {
                       dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() { condense<T>(call); });
                     },
                 .gradient =
                     [](Backward& b) {
                       b.give(0, b.op("CondenseLogitsGradient",
                                      {b.input(logits), b.input(labels), b.output(), b.gradient()},
                                      b.attributes()));
                     }}),
        by_rank({.name = "CondenseLogitsGradient",
                 .inputs = {4},
                 .shapes = gradient_shapes,
                 .compute =
                     [](const Call& call) {
                       dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() { spread_gradient<T>(call); });
                     }}),
    }};

}  // namespace
}  // namespace actorflow
