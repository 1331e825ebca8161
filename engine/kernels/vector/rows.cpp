#include "engine/kernels/vector/rows.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/vector/rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/kernels/vector/softmax-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

// Sums `term(offset, access)` along a row: in float32 within a run, and in float64 across runs.
template <class Term>
HWY_INLINE float row_sum(int64_t length, const Term& term) {
  constexpr int64_t run = 1024;
  double total = 0;
  for (int64_t first = 0; first < length; first += run) {
    V partial = hn::Zero(d);
    for_each_vector(std::min(run, length - first), [&](int64_t at, auto access) HWY_ATTR {
      partial += access.keep(term(first + at, access));
    });
    if (length <= run) return hn::ReduceSum(d, partial);
    total += hn::ReduceSum(d, partial);
  }
  return static_cast<float>(total);
}

void softmax(float* to, const float* from, int64_t length, float scale, const float* mask, bool zeroes_nan) {
  V most = splat(-infinity);
  for_each_vector(length, [&](int64_t at, auto access) HWY_ATTR {
    const V x = hn::MulAdd(access.load(from + at), splat(scale),
                           mask == nullptr ? hn::Zero(d) : access.load(mask + at));
    access.store(x, to + at);
    most = hn::Max(hn::IfThenElse(hn::FirstN(d, length - at), x, most), most);
  });
  most = hn::MaxOfLanes(d, most);
  const float sum = row_sum(length, [&](int64_t at, auto access) HWY_ATTR {
    const V weight = softmax_weight(access.load(to + at) - most);
    access.store(weight, to + at);
    return weight;
  });
  if (zeroes_nan && std::isnan(sum)) return void(std::fill_n(to, length, 0.F));
  const V inverse = splat(1 / sum);
  for_each_vector(length, [&](int64_t at, auto access)
                              HWY_ATTR { access.store(access.load(to + at) * inverse, to + at); });
}

HWY_INLINE V row_peak(const float* from, int64_t length) {
  V most = splat(-infinity);
  for_each_vector(length, [&](int64_t at, auto access)
                              HWY_ATTR { most = hn::Max(access.load(from + at, -infinity), most); });
  return hn::MaxOfLanes(d, most);
}

HWY_INLINE float log_of_weights(const float* from, int64_t length, V peak) {
  return std::log(row_sum(length, [&](int64_t at, auto access)
                                      HWY_ATTR { return softmax_weight(access.load(from + at) - peak); }));
}

void log_softmax(float* to, const float* from, int64_t length) {
  const V most = row_peak(from, length), log_sum = splat(log_of_weights(from, length, most));
  for_each_vector(length, [&](int64_t at, auto access)
                              HWY_ATTR { access.store(access.load(from + at) - most - log_sum, to + at); });
}

float log_sum_exp(const float* from, int64_t length) {
  const V most = row_peak(from, length);
  return hn::GetLane(most) + log_of_weights(from, length, most);
}

void exponentiate(float* to, const float* from, int64_t length, float shift, float scale) {
  for_each_vector(length, [&](int64_t at, auto access) HWY_ATTR {
    access.store(softmax_weight(access.load(from + at) - splat(shift)) * splat(scale), to + at);
  });
}

void softmax_gradient(float* gradient, const float* weights, int64_t length, float scale) {
  const V mean = splat(row_sum(length, [&](int64_t at, auto access) HWY_ATTR {
    return access.load(gradient + at) * access.load(weights + at);
  }));
  for_each_vector(length, [&](int64_t at, auto access) HWY_ATTR {
    access.store((access.load(gradient + at) - mean) * (access.load(weights + at) * splat(scale)),
                 gradient + at);
  });
}

// What takes a row to a mean of 0 and a variance of 1.
struct Standardizer {
  HWY_INLINE Standardizer(const float* from, int64_t length, const RowNorm& norm) {
    const auto count = static_cast<float>(length);
    const auto element = [&](int64_t at, auto access) HWY_ATTR { return access.load(from + at); };
    mean = splat(norm.centres ? row_sum(length, element) / count : 0);
    const float squares = row_sum(length, [&](int64_t at, auto access) HWY_ATTR {
      const V deviation = access.load(from + at) - mean;
      return deviation * deviation;
    });
    inverse = splat(1 / std::sqrt(squares / count + norm.epsilon));
  }

  HWY_INLINE V operator()(V x) const { return (x - mean) * inverse; }

  V mean, inverse;
};

void normalize(float* to, const float* from, int64_t length, RowNorm norm) {
  const Standardizer standard(from, length, norm);
  for_each_vector(length, [&](int64_t at, auto access) HWY_ATTR {
    const V shift = norm.shift == nullptr ? hn::Zero(d) : access.load(norm.shift + at);
    access.store(hn::MulAdd(standard(access.load(from + at)), access.load(norm.scale + at), shift), to + at);
  });
}

void normalize_gradient(RowNormGradients to, const float* from, const float* gradient, int64_t length,
                        RowNorm norm) {
  const auto scaled = [&](int64_t at, auto access)
                          HWY_ATTR { return access.load(gradient + at) * access.load(norm.scale + at); };
  const V share = splat(1 / static_cast<float>(length)),
          mean = share * splat(norm.centres ? row_sum(length, scaled) : 0);
  const Standardizer standard(from, length, norm);
  const V projection =
      share * standard.inverse * splat(row_sum(length, [&](int64_t at, auto access) HWY_ATTR {
        return scaled(at, access) * (access.load(from + at) - standard.mean);
      }));
  for_each_vector(length, [&](int64_t at, auto access) HWY_ATTR {
    const V x = standard(access.load(from + at)), slope = access.load(gradient + at);
    access.store(hn::NegMulAdd(x, projection, scaled(at, access) - mean) * standard.inverse, to.input + at);
    access.store(hn::MulAdd(x, slope, access.load(to.scale + at)), to.scale + at);
    access.store(slope + access.load(to.shift + at), to.shift + at);
  });
}

void add_columns(float* to, const float* from, int64_t stride, int64_t rows, int64_t columns) {
  std::fill_n(to, columns, 0.F);
  for (const float* end = from + rows * stride; from != end; from += stride) {
    for_each_vector(columns, [&](int64_t at, auto access) HWY_ATTR {
      access.store(access.load(to + at) + access.load(from + at), to + at);
    });
  }
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {

HWY_EXPORT(softmax);
HWY_EXPORT(log_softmax);
HWY_EXPORT(log_sum_exp);
HWY_EXPORT(exponentiate);
HWY_EXPORT(softmax_gradient);
HWY_EXPORT(normalize);
HWY_EXPORT(normalize_gradient);
HWY_EXPORT(add_columns);

void softmax_row(float* to, const float* from, int64_t length, float scale, const float* mask,
                 bool zeroes_nan) {
  HWY_DYNAMIC_DISPATCH(softmax)(to, from, length, scale, mask, zeroes_nan);
}

void log_softmax_row(float* to, const float* from, int64_t length) {
  HWY_DYNAMIC_DISPATCH(log_softmax)(to, from, length);
}

float log_sum_exp_row(const float* from, int64_t length) {
  return HWY_DYNAMIC_DISPATCH(log_sum_exp)(from, length);
}

void exponentiate_row(float* to, const float* from, int64_t length, float shift, float scale) {
  HWY_DYNAMIC_DISPATCH(exponentiate)(to, from, length, shift, scale);
}

void softmax_gradient_row(float* gradient, const float* weights, int64_t length, float scale) {
  HWY_DYNAMIC_DISPATCH(softmax_gradient)(gradient, weights, length, scale);
}

void normalize_gradient_row(const RowNormGradients& to, const float* from, const float* gradient,
                            int64_t length, const RowNorm& norm) {
  HWY_DYNAMIC_DISPATCH(normalize_gradient)(to, from, gradient, length, norm);
}

void sum_columns(float* to, const float* from, int64_t stride, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(add_columns)(to, from, stride, rows, columns);
}

void normalize_row(float* to, const float* from, int64_t length, const RowNorm& norm) {
  HWY_DYNAMIC_DISPATCH(normalize)(to, from, length, norm);
}

}  // namespace actorflow
#endif
