// What the kernels with a softmax share. It is included once for each instruction set.
#if defined(ACTORFLOW_SOFTMAX_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ACTORFLOW_SOFTMAX_INL
#undef ACTORFLOW_SOFTMAX_INL
#else
#define ACTORFLOW_SOFTMAX_INL
#endif

#include "engine/tensor/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {

/// The exponential of a score less the peak. A masked one is spared it, since underflow is slow.
HWY_INLINE V softmax_weight(V x) {
  const auto vanishes = x < splat(least_exponent);
  return hn::IfThenZeroElse(vanishes, exponential(hn::IfThenZeroElse(vanishes, x)));
}

}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
