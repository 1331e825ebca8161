#include "engine/kernels/vector/updates.hpp"

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/vector/updates.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// One vector's place in each array of a run.
template <class T, bool IsWhole>
struct Place {
  static constexpr hn::ScalableTag<T> d{};
  using V = hn::Vec<decltype(d)>;

  HWY_INLINE V splat(double value) const { return hn::Set(d, static_cast<T>(value)); }
  HWY_INLINE V load(void* array) const {
    return IsWhole ? hn::LoadU(d, static_cast<T*>(array) + at)
                   : hn::LoadN(d, static_cast<T*>(array) + at, count);
  }
  // With one NaN for all, since a NaN's sign depends on how threads cut the work.
  HWY_INLINE void store(V value, void* array) const {
    value = hn::IfThenElse(hn::IsNaN(value), hn::Set(d, std::numeric_limits<T>::quiet_NaN()), value);
    if (IsWhole) {
      hn::StoreU(value, d, static_cast<T*>(array) + at);
    } else {
      hn::StoreN(value, d, static_cast<T*>(array) + at, count);
    }
  }

  int64_t at, count;
};

template <class Place>
HWY_INLINE void update(Place place, const UpdateRun& run, const SgdStep& step) {
  const auto weight = place.load(run.parameter);
  auto slope =
      hn::MulAdd(weight, place.splat(step.weight_decay), place.load(run.gradient) * place.splat(step.factor));
  if (run.first_moment != nullptr) {
    slope += place.load(run.first_moment) * place.splat(step.momentum);
    place.store(slope, run.first_moment);
  }
  place.store(hn::NegMulAdd(slope, place.splat(step.rate), weight), run.parameter);
}

template <class Place>
HWY_INLINE void update(Place place, const UpdateRun& run, const AdamStep& step) {
  const auto slope = place.load(run.gradient) * place.splat(step.factor),
             old_mean = place.load(run.first_moment);
  const auto mean = hn::MulAdd(slope - old_mean, place.splat(1 - step.beta1), old_mean);
  const auto square = hn::MulAdd(slope * place.splat(1 - step.beta2), slope,
                                 place.load(run.second_moment) * place.splat(step.beta2));
  const auto divisor = hn::MulAdd(hn::Sqrt(square), place.splat(step.root_scale), place.splat(step.epsilon));
  place.store(hn::NegMulAdd(mean / divisor, place.splat(step.rate),
                            place.load(run.parameter) * place.splat(step.kept)),
              run.parameter);
  place.store(mean, run.first_moment);
  place.store(square, run.second_moment);
}

// The arguments are copies, which the stores cannot alias.
template <class T, class Step>
void update_all(const UpdateRun run, const Step step) {
  constexpr int64_t lanes = hn::MaxLanes(hn::ScalableTag<T>());
  int64_t at = 0;
  for (; at + lanes <= run.count; at += lanes) update(Place<T, true>{at, lanes}, run, step);
  if (at < run.count) update(Place<T, false>{at, run.count - at}, run, step);
}

void sgd(const UpdateRun& run, const SgdStep& step) {
  if (run.dtype == DType::float32) {
    update_all<float>(run, step);
  } else {
    update_all<double>(run, step);
  }
}

void adam(const UpdateRun& run, const AdamStep& step) {
  if (run.dtype == DType::float32) {
    update_all<float>(run, step);
  } else {
    update_all<double>(run, step);
  }
}

double wide_squares(const float* from, int64_t count) {
  constexpr hn::ScalableTag<double> wide;
  constexpr hn::Rebind<float, decltype(wide)> narrow;
  constexpr int64_t lanes = hn::MaxLanes(wide);
  auto even = hn::Zero(wide), odd = even;
  int64_t at = 0;
  for (; at + 2 * lanes <= count; at += 2 * lanes) {
    const auto a = hn::PromoteTo(wide, hn::LoadU(narrow, from + at)),
               b = hn::PromoteTo(wide, hn::LoadU(narrow, from + at + lanes));
    even = hn::MulAdd(a, a, even);
    odd = hn::MulAdd(b, b, odd);
  }
  double sum = hn::ReduceSum(wide, even + odd);
  for (; at < count; ++at) sum += double{from[at]} * from[at];
  return sum;
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {
namespace {

// The moments of a weight whose gradient stays zero decay into denormals, which x86 computes slowly.
template <class Action>
void without_denormals(const Action& action) {
#if defined(__x86_64__)
  const unsigned mode = _mm_getcsr();
  _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  action();
  _mm_setcsr(mode);
#else
  action();
#endif
}

}  // namespace

HWY_EXPORT(sgd);
HWY_EXPORT(adam);
HWY_EXPORT(wide_squares);

void update_run(const UpdateRun& run, const SgdStep& step) {
  without_denormals([&] { HWY_DYNAMIC_DISPATCH(sgd)(run, step); });
}

void update_run(const UpdateRun& run, const AdamStep& step) {
  without_denormals([&] { HWY_DYNAMIC_DISPATCH(adam)(run, step); });
}

double sum_squares(const float* from, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(wide_squares)(from, count);
}

}  // namespace actorflow
#endif
