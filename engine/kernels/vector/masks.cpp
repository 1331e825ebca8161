#include "engine/kernels/vector/masks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/vector/masks.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/tensor/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

void mask_run(float* to, const float* from, MaskRun run, float scale) {
  const hn::RebindToUnsigned<decltype(d)> words;
  const auto word = [&](uint32_t value) HWY_ATTR { return hn::Set(words, value); };
  auto counters = word(run.counter) + hn::Iota(words, 0) * word(MaskRun::stride);
  for_each_vector(run.length, [&](int64_t at, auto access) HWY_ATTR {
    const auto x = (counters ^ hn::ShiftRight<16>(counters)) * word(MaskRun::first_factor);
    const auto drawn = (x ^ hn::ShiftRight<15>(x) ^ word(run.key)) * word(MaskRun::second_factor);
    const V factor = hn::IfThenZeroElse(hn::RebindMask(d, drawn < word(run.threshold)), splat(scale));
    access.store(access.load(from + run.first + at) * factor, to + run.first + at);
    counters = counters + word(static_cast<uint32_t>(lanes * MaskRun::stride));
  });
}

void fill_flagged(float* row, const bool* flags, int64_t length, bool fills_if, float filler, float scale) {
  const hn::Rebind<uint8_t, decltype(d)> bytes;
  const hn::RebindToSigned<decltype(d)> words;
  for_each_vector(length, [&](int64_t at, auto access) HWY_ATTR {
    const auto fills = hn::PromoteTo(words, hn::LoadN(bytes, reinterpret_cast<const uint8_t*>(flags) + at,
                                                      length - at)) == hn::Set(words, fills_if);
    access.store(
        hn::IfThenElse(hn::RebindMask(d, fills), splat(filler), access.load(row + at) * splat(scale)),
        row + at);
  });
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {

HWY_EXPORT(mask_run);
HWY_EXPORT(fill_flagged);

void apply_mask(float* to, const float* from, MaskRun run, float scale) {
  HWY_DYNAMIC_DISPATCH(mask_run)(to, from, run, scale);
}

void fill_where(float* row, const bool* flags, int64_t length, bool fills_if, float filler, float scale) {
  HWY_DYNAMIC_DISPATCH(fill_flagged)(row, flags, length, fills_if, filler, scale);
}

}  // namespace actorflow
#endif
