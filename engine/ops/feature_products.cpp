#include "engine/ops/feature_products.hpp"

#include <cmath>

#include "engine/tensor/shape.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/ops/feature_products.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/tensor/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

// Sums that run side by side, so that none waits for its last addition.
constexpr int64_t chains = 4;

// Folds `step(total, offset, access)` over a row, and adds the lanes up.
template <class Step>
HWY_INLINE float sum_over(int64_t length, const Step& step) {
  V totals[chains] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  int64_t done = 0;
  for (; done + chains * lanes <= length; done += chains * lanes) {
    HWY_UNROLL(4)
    for (int64_t chain = 0; chain < chains; ++chain)
      totals[chain] = step(totals[chain], done + chain * lanes, Whole{});
  }
  V total = (totals[0] + totals[1]) + (totals[2] + totals[3]);
  for_each_vector(length - done,
                  [&](int64_t at, auto access) HWY_ATTR { total = step(total, done + at, access); });
  return hn::ReduceSum(d, total);
}

HWY_INLINE float dot_inline(const float* a, const float* b, int64_t length) {
  return sum_over(length, [&](V total, int64_t at, auto access) HWY_ATTR {
    return hn::MulAdd(access.load(a + at), access.load(b + at), total);
  });
}

float dot_vectors(const float* a, const float* b, int64_t length) { return dot_inline(a, b, length); }

void score_rows(float* scores, const float* rows, int64_t row_count, int64_t depth, const float* weights,
                const std::vector<float>& biases) {
  for (int64_t row = 0; row < row_count; ++row) {
    for (size_t output = 0; output < biases.size(); ++output)
      *scores++ = dot_inline(rows + row * depth, weights + output * depth, depth) + biases[output];
  }
}

float norm_of(const float* row, int64_t width, FeatureNorm norm) {
  if (norm == FeatureNorm::l2) return std::sqrt(dot_inline(row, row, width));
  if (norm == FeatureNorm::max) return *std::max_element(row, row + width);
  return sum_over(width, [&](V total, int64_t at, auto access)
                             HWY_ATTR { return total + hn::Abs(access.load(row + at)); });
}

void divide_by_norms(float* to, const float* from, int64_t row_count, int64_t width, FeatureNorm norm) {
  for (int64_t row = 0; row < row_count; ++row, from += width, to += width) {
    const float size = norm_of(from, width, norm);
    const V divisor = splat(size == 0 ? 1 : size);
    for_each_vector(width, [&](int64_t at, auto access)
                               HWY_ATTR { access.store(access.load(from + at) / divisor, to + at); });
  }
}

int64_t panel_width() { return chains * lanes; }

template <bool IsRadial>
HWY_INLINE void compare_panel(const float* row, int64_t depth, const float* panel, V (&sums)[chains]) {
  for (int64_t feature = 0; feature < depth; ++feature, panel += chains * lanes) {
    const V x = splat(row[feature]);
    HWY_UNROLL(4)
    for (int64_t chain = 0; chain < chains; ++chain) {
      const V y = hn::LoadU(d, panel + chain * lanes);
      sums[chain] = IsRadial ? hn::MulAdd(x - y, x - y, sums[chain]) : hn::MulAdd(x, y, sums[chain]);
    }
  }
}

// All but a polynomial's power.
void compare_panels(const float* row, int64_t depth, const float* panels, int64_t count,
                    const SupportVectors::Parameters& parameters, float* similarities) {
  using Function = SupportVectors::Function;
  const V gamma = splat(parameters.gamma), offset = splat(parameters.offset);
  for (int64_t first = 0; first < count; first += chains * lanes) {
    V sums[chains] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    if (parameters.function == Function::radial || parameters.function == Function::squared_distance) {
      compare_panel<true>(row, depth, panels + first * depth, sums);
    } else {
      compare_panel<false>(row, depth, panels + first * depth, sums);
    }
    HWY_UNROLL(4)
    for (int64_t chain = 0; chain < chains; ++chain) {
      V value = sums[chain];
      if (parameters.function == Function::radial) {
        value = exponential(hn::Neg(gamma * value));
      } else if (parameters.function == Function::polynomial || parameters.function == Function::sigmoid) {
        value = hn::MulAdd(gamma, value, offset);
      }
      if (parameters.function == Function::sigmoid) value = hyperbolic_tangent(value);
      if (const int64_t at = first + chain * lanes; at < count)
        hn::StoreN(value, d, similarities + at, count - at);
    }
  }
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {

HWY_EXPORT(dot_vectors);
HWY_EXPORT(score_rows);
HWY_EXPORT(divide_by_norms);
HWY_EXPORT(panel_width);
HWY_EXPORT(compare_panels);

float dot_product(const float* a, const float* b, int64_t length) {
  return HWY_DYNAMIC_DISPATCH(dot_vectors)(a, b, length);
}

void linear_scores(float* scores, const float* rows, int64_t row_count, int64_t depth,
                   const std::vector<float>& weights, const std::vector<float>& biases) {
  HWY_DYNAMIC_DISPATCH(score_rows)(scores, rows, row_count, depth, weights.data(), biases);
}

void normalize_rows(float* to, const float* from, int64_t row_count, int64_t width, FeatureNorm norm) {
  HWY_DYNAMIC_DISPATCH(divide_by_norms)(to, from, row_count, width, norm);
}

SupportVectors::SupportVectors(std::span<const float> vectors, int64_t count, Parameters parameters)
    : count_(count), depth_(std::ssize(vectors) / count), parameters_(parameters) {
  const int64_t width = HWY_DYNAMIC_DISPATCH(panel_width)();
  panels_.resize(round_up(count, width) * depth_);
  for (int64_t vector = 0; vector < count; ++vector) {
    for (int64_t feature = 0; feature < depth_; ++feature)
      panels_[(vector / width * depth_ + feature) * width + vector % width] =
          vectors[vector * depth_ + feature];
  }
}

void SupportVectors::compare(const float* row, float* similarities) const {
  HWY_DYNAMIC_DISPATCH(compare_panels)(row, depth_, panels_.data(), count_, parameters_, similarities);
  if (parameters_.function != Function::polynomial) return;
  const float degree = parameters_.degree;
  for (float& x : std::span(similarities, count_))
    x = degree == 2 ? x * x : degree == 3 ? x * x * x : std::pow(x, degree);
}

}  // namespace actorflow
#endif
