// A depthwise convolution that rounds its sums in registers, where one instruction does that.
#include "engine/kernels/vector/bfloat16_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/vector/bfloat16_windows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/kernels/vector/depthwise-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

struct RoundingDot : FloatDot {
  HWY_INLINE static void store(V sum, float* result, int64_t at) {
    const hn::Rebind<hwy::bfloat16_t, decltype(d)> halves;
    hn::StoreU(hn::DemoteTo(halves, sum), halves, reinterpret_cast<hwy::bfloat16_t*>(result) + at);
  }
};

void depthwise_rounded(const WindowLine& line, const float* weights, const RegisterEpilogue& finish) {
  if constexpr (HWY_NATIVE_DOT_BF16) any_depthwise<RoundingDot>(line, weights, finish);
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {

HWY_EXPORT(depthwise_rounded);

void depthwise_line_to_bfloat16(const WindowLine& line, const float* weights,
                                const RegisterEpilogue& finish) {
  HWY_DYNAMIC_DISPATCH(depthwise_rounded)(line, weights, finish);
}

}  // namespace actorflow
#endif
