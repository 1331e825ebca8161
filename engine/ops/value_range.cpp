#include "engine/ops/value_range.hpp"

#include <mutex>

#include "engine/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/ops/value_range.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/tensor/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

std::pair<float, float> range_of(const float* values, int64_t count) {
  V low = hn::Zero(d), high = low;
  for_each_vector(count, [&](int64_t at, auto access) HWY_ATTR {
    // For a NaN, both give their second operand.
    low = hn::Min(access.load(values + at), low);
    high = hn::Max(access.load(values + at), high);
  });
  return {hn::ReduceMin(d, low), hn::ReduceMax(d, high)};
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {

HWY_EXPORT(range_of);

std::pair<float, float> range_with_zero(std::span<const float> values) {
  std::mutex mutex;
  std::pair whole(0.F, 0.F);
  parallel_for(std::ssize(values), 0.1, [&](int64_t begin, int64_t end) {
    const auto [low, high] = HWY_DYNAMIC_DISPATCH(range_of)(values.data() + begin, end - begin);
    const std::lock_guard lock(mutex);
    whole = {std::min(whole.first, low), std::max(whole.second, high)};
  });
  return whole;
}

}  // namespace actorflow
#endif
