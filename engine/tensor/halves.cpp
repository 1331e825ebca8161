#include "engine/tensor/halves.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/tensor/halves.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/tensor/halves-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class Half>
void widen_all(float* to, const Half* from, int64_t count) {
  const hn::ScalableTag<float> d;
  for (int64_t i = 0; i < count; i += hn::Lanes(d)) {
    hn::StoreN(widened(d, hn::LoadN(hn::Rebind<Half, decltype(d)>(), from + i, count - i)), d, to + i,
               count - i);
  }
}

template <class Half>
void narrow_all(Half* to, const float* from, int64_t count) {
  const hn::ScalableTag<float> d;
  const hn::Rebind<Half, decltype(d)> half;
  for (int64_t i = 0; i < count; i += hn::Lanes(d)) {
    hn::StoreN(hn::DemoteTo(half, hn::LoadN(d, from + i, count - i)), half, to + i, count - i);
  }
}

}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {

void widen(float* to, const Float16* from, int64_t count) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(widen_all<hwy::float16_t>)(
      to, reinterpret_cast<const hwy::float16_t*>(from), count);
}

void widen(float* to, const BFloat16* from, int64_t count) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(widen_all<hwy::bfloat16_t>)(
      to, reinterpret_cast<const hwy::bfloat16_t*>(from), count);
}

void narrow(Float16* to, const float* from, int64_t count) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(narrow_all<hwy::float16_t>)(reinterpret_cast<hwy::float16_t*>(to), from,
                                                                count);
}

void narrow(BFloat16* to, const float* from, int64_t count) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(narrow_all<hwy::bfloat16_t>)(reinterpret_cast<hwy::bfloat16_t*>(to), from,
                                                                 count);
}

}  // namespace actorflow
#endif
