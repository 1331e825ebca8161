// Vector types and functions for Highway kernels. It is included once for each instruction set.
#if defined(ACTORFLOW_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ACTORFLOW_LANES_INL
#undef ACTORFLOW_LANES_INL
#else
#define ACTORFLOW_LANES_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
inline constexpr hn::ScalableTag<float> d;
inline constexpr hn::RebindToSigned<decltype(d)> integers;
inline constexpr int64_t lanes = hn::MaxLanes(d);
using V = hn::Vec<decltype(d)>;
inline constexpr float infinity = std::numeric_limits<float>::infinity();

HWY_INLINE V splat(float value) { return hn::Set(d, value); }

/// Loads and stores whole vectors.
struct Whole {
  HWY_INLINE V load(const float* from, float /*rest*/ = 0) const { return hn::LoadU(d, from); }
  HWY_INLINE void store(V value, float* to) const { hn::StoreU(value, d, to); }
  HWY_INLINE V keep(V value) const { return value; }
  /// For elements of another type, with as many lanes.
  template <class D>
  HWY_INLINE auto load_as(D tag, const hn::TFromD<D>* from) const {
    return hn::LoadU(tag, from);
  }
  template <class D>
  HWY_INLINE void store_as(D tag, hn::Vec<D> value, hn::TFromD<D>* to) const {
    hn::StoreU(value, tag, to);
  }
};

/// Loads and stores the first lanes of a vector. They get the same arithmetic as any others, so where a row
/// is cut changes no bits.
struct Part {
  HWY_INLINE V load(const float* from, float rest = 0) const {
    return hn::LoadNOr(splat(rest), d, from, count);
  }
  HWY_INLINE void store(V value, float* to) const { hn::StoreN(value, d, to, count); }
  HWY_INLINE V keep(V value) const { return hn::IfThenElseZero(hn::FirstN(d, count), value); }
  template <class D>
  HWY_INLINE auto load_as(D tag, const hn::TFromD<D>* from) const {
    return hn::LoadN(tag, from, count);
  }
  template <class D>
  HWY_INLINE void store_as(D tag, hn::Vec<D> value, hn::TFromD<D>* to) const {
    hn::StoreN(value, tag, to, count);
  }
  int64_t count;
};

/// Calls `body(offset, access)` for each vector of a row.
template <class Body>
HWY_INLINE void for_each_vector(int64_t length, const Body& body) {
  int64_t at = 0;
  for (; at + lanes <= length; at += lanes) body(at, Whole{});
  if (at < length) body(at, Part{length - at});
}

/// The offset of the vector after the one at `at`, in a row of at least one vector. The last overlaps the one
/// before it, which suits kernels that do not write what they read.
HWY_INLINE int64_t next_vector(int64_t at, int64_t length) {
  return at + lanes >= length ? length : std::min(at + lanes, length - lanes);
}

/// NaN stays NaN in all of these. On x86, Min and Max return their second operand for it.
HWY_INLINE V clamp(V x, V low, V high) { return hn::Min(high, hn::Max(low, x)); }
HWY_INLINE V maximum(V a, V b) { return hn::IfThenElse(hn::IsNaN(a), a, hn::Max(a, b)); }
HWY_INLINE V minimum(V a, V b) { return hn::IfThenElse(hn::IsNaN(a), a, hn::Min(a, b)); }

/// The coefficients run from the constant term up.
template <class... Rest>
HWY_INLINE V polynomial(V x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

/// The exponential of anything less rounds to zero.
inline constexpr float least_exponent = -104;

// These three are least-squares fits, each within 4e-7 of the function in relative error.

HWY_INLINE V exponential(V x) {
  x = clamp(x, splat(least_exponent), splat(89));
  const V n = hn::Round(x * splat(1.44269504F));
  const V r = hn::NegMulAdd(n, splat(1.42860677e-6F), hn::NegMulAdd(n, splat(0.693145752F), x));
  const V fraction =
      polynomial(r, 1.F, 1.F, 0.499999953F, 0.166664199F, 0.0416677287F, 0.00837485229F, 0.00138592376F);
#if HWY_TARGET <= HWY_AVX3
  return hn::MulByFloorPow2(fraction, n);
#else
  // In two steps, since 2^n alone may be out of range.
  const auto whole = hn::ConvertInRangeTo(integers, n), half = hn::ShiftRight<1>(whole),
             bias = hn::Set(integers, 127);
  return fraction * hn::BitCast(d, hn::ShiftLeft<23>(half + bias)) *
         hn::BitCast(d, hn::ShiftLeft<23>(whole - half + bias));
#endif
}

HWY_INLINE V error_function(V x) {
  x = clamp(x, splat(-3.93F), splat(3.93F));
  const V square = x * x;
  return x *
         polynomial(square, 1.12837911F, 0.190783665F, 0.0527902618F, 0.00377960177F, 0.000284808397F,
                    2.04197158e-06F) /
         polynomial(square, 1.F, 0.502410352F, 0.114257455F, 0.0149974227F, 0.00116521085F, 3.80040728e-05F);
}

HWY_INLINE V hyperbolic_tangent(V x) {
  x = clamp(x, splat(-9.02F), splat(9.02F));
  const V square = x * x;
  const V ratio = x * polynomial(square, 1.F, 0.133797184F, 0.00349403592F, 2.05835004e-05F, 1.3319096e-08F) /
                  polynomial(square, 1.F, 0.467130333F, 0.0258710776F, 0.000328309485F, 7.76203024e-07F);
  return clamp(ratio, splat(-1), splat(1));
}

HWY_INLINE V over_one_plus_exp(V numerator, V x) { return numerator / (splat(1) + exponential(x)); }

}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
