#include "engine/kernels/vector/tree_scan.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/vector/tree_scan.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class Key>
HWY_INLINE void scan_steps(std::span<const ScanStep<Key>> steps, Key start, const Key* keys, Key* ends) {
  constexpr hn::ScalableTag<Key> tag;
  constexpr int64_t width = hn::MaxLanes(tag), vectors = 4;
  for (int64_t first = 0; first < tree_block_rows; first += vectors * width) {
    hn::Vec<decltype(tag)> places[vectors];
    HWY_UNROLL(4)
    for (auto& place : places) place = hn::Set(tag, start);
    for (const ScanStep<Key>& step : steps) {
      const Key* column = keys + step.column * tree_block_rows + first;
      const auto shift = hn::Set(tag, step.range.shift), limit = hn::Set(tag, step.range.limit),
                 from = hn::Set(tag, step.from), to = hn::Set(tag, step.to);
      HWY_UNROLL(4)
      for (int64_t vector = 0; vector < vectors; ++vector) {
        const auto is_outside = hn::Gt(hn::Sub(hn::LoadU(tag, column + vector * width), shift), limit);
        places[vector] =
            hn::IfThenElse(hn::And(is_outside, hn::Eq(places[vector], from)), to, places[vector]);
      }
    }
    HWY_UNROLL(4)
    for (int64_t vector = 0; vector < vectors; ++vector)
      hn::StoreU(places[vector], tag, ends + first + vector * width);
  }
}

void scan_narrow(std::span<const ScanStep<int32_t>> steps, int32_t start, const int32_t* keys,
                 int32_t* ends) {
  scan_steps(steps, start, keys, ends);
}

void scan_wide(std::span<const ScanStep<int64_t>> steps, int64_t start, const int64_t* keys, int64_t* ends) {
  scan_steps(steps, start, keys, ends);
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {

HWY_EXPORT(scan_narrow);
HWY_EXPORT(scan_wide);

void scan_tree(std::span<const ScanStep<int32_t>> steps, int32_t start, const int32_t* keys, int32_t* ends) {
  HWY_DYNAMIC_DISPATCH(scan_narrow)(steps, start, keys, ends);
}

void scan_tree(std::span<const ScanStep<int64_t>> steps, int64_t start, const int64_t* keys, int64_t* ends) {
  HWY_DYNAMIC_DISPATCH(scan_wide)(steps, start, keys, ends);
}

}  // namespace actorflow
#endif
