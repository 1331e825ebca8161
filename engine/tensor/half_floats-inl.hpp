// Included once for each instruction set, after Highway.
#if defined(ACTORFLOW_HALVES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ACTORFLOW_HALVES_INL
#undef ACTORFLOW_HALVES_INL
#else
#define ACTORFLOW_HALVES_INL
#endif

#include <hwy/highway.h>

#include <cmath>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {

/// A vector of float16 or bfloat16 as floats.
template <class D, class Halves>
HWY_INLINE auto widened(D tag, Halves halves) {
  namespace hn = hwy::HWY_NAMESPACE;
  const auto x = hn::PromoteTo(tag, halves);
  // Below AVX2, Highway reads the exponent of float16's infinities and NaNs as that of numbers from 65536 up.
  if constexpr (HWY_TARGET > HWY_AVX2 && std::is_same_v<hn::TFromV<Halves>, hwy::float16_t>)
    return hn::IfThenElse(hn::Ge(hn::Abs(x), hn::Set(tag, 65536)), hn::Or(x, hn::Set(tag, INFINITY)), x);
  return x;
}

}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
