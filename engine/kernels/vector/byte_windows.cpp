#include "engine/kernels/vector/byte_windows.hpp"

#include "engine/kernels/vector/int8_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/vector/byte_windows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/kernels/vector/depthwise-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

void stack_bytes(uint8_t* words, const std::array<const std::byte*, 4> lines, int64_t count) {
  const hn::Repartition<uint8_t, decltype(d)> bytes;
  const auto load = [&](int line, int64_t at) HWY_ATTR {
    return hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(lines[line]) + at);
  };
  const hn::Repartition<uint16_t, decltype(d)> pairs;
  constexpr int64_t step = hn::MaxLanes(bytes);
  if (count < step) {
    for (int64_t at = 0; at < 4 * count; ++at) words[at] = static_cast<uint8_t>(lines[at % 4][at / 4]);
    return;
  }
  for (int64_t next = 0; next < count; next += step) {
    const int64_t at = std::min(next, count - step);  // The last vector overlaps the one before it.
    const auto store = [&](int64_t half, auto upper, auto lower) HWY_ATTR {
      auto* to = reinterpret_cast<uint16_t*>(words + 4 * at + 2 * half * step);
      hn::StoreU(hn::InterleaveWholeLower(pairs, hn::BitCast(pairs, upper), hn::BitCast(pairs, lower)), pairs,
                 to);
      hn::StoreU(hn::InterleaveWholeUpper(pairs, hn::BitCast(pairs, upper), hn::BitCast(pairs, lower)), pairs,
                 to + step / 2);
    };
    // This takes half the shuffles of StoreInterleaved4.
    const auto first = load(0, at), second = load(1, at), third = load(2, at), fourth = load(3, at);
    store(0, hn::InterleaveWholeLower(bytes, first, second), hn::InterleaveWholeLower(bytes, third, fourth));
    store(1, hn::InterleaveWholeUpper(bytes, first, second), hn::InterleaveWholeUpper(bytes, third, fourth));
  }
}

void depthwise_bytes(const WindowLine& line, const float* weights, const float* starts) {
  any_depthwise<Int8Dot>(line, weights, {starts});
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {

HWY_EXPORT(stack_bytes);
HWY_EXPORT(depthwise_bytes);

void stack_lines(float* words, const std::array<const std::byte*, 4>& lines, int64_t count) {
  HWY_DYNAMIC_DISPATCH(stack_bytes)(reinterpret_cast<uint8_t*>(words), lines, count);
}

void depthwise_byte_line(const WindowLine& line, const float* weights, const float* starts) {
  HWY_DYNAMIC_DISPATCH(depthwise_bytes)(line, weights, starts);
}

}  // namespace actorflow
#endif
