#include "engine/kernels/vector/bfloat16_words.hpp"

#include "engine/kernels/scratch.hpp"
#include "engine/kernels/vector/bfloat16_targets.hpp"
#include "engine/tensor/transpose.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/vector/bfloat16_words.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/tensor/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

constexpr hn::Repartition<hwy::bfloat16_t, decltype(d)> pairs;

// Both matrices hold a column's depth in one run.
void round_runs(float* to, int64_t to_stride, const float* from, int64_t from_stride, int64_t depth,
                int64_t columns) {
  for (int64_t column = 0; column < columns; ++column, to += to_stride, from += from_stride) {
    int64_t k = 0;
    for (; k + 2 * lanes <= depth; k += 2 * lanes)
      hn::StoreU(
          hn::BitCast(d, hn::OrderedDemote2To(pairs, hn::LoadU(d, from + k), hn::LoadU(d, from + k + lanes))),
          d, to + k / 2);
    if (k == depth) continue;
    const V first = hn::LoadN(d, from + k, depth - k),
            second = hn::LoadN(d, from + k + lanes, std::max<int64_t>(depth - k - lanes, 0));
    hn::StoreN(hn::BitCast(d, hn::OrderedDemote2To(pairs, first, second)), d, to + k / 2,
               divide_up(depth - k, 2));
  }
}

// Both hold a step of the depth in one run.
void round_pairs(float* to, int64_t to_stride, const float* from, int64_t from_stride, int64_t depth,
                 int64_t columns) {
  const hn::RebindToUnsigned<decltype(d)> words;
  const auto rounded = [&](V x) HWY_ATTR {
    const auto halves = hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, decltype(d)>(), x);
    return hn::PromoteTo(words, hn::BitCast(hn::Rebind<uint16_t, decltype(d)>(), halves));
  };
  for (int64_t k = 0; k < depth; k += 2, to += to_stride, from += 2 * from_stride) {
    for_each_vector(columns, [&](int64_t at, auto access) HWY_ATTR {
      const V second = k + 1 < depth ? access.load(from + from_stride + at) : hn::Zero(d);
      access.store(hn::BitCast(d, rounded(access.load(from + at)) | hn::ShiftLeft<16>(rounded(second))),
                   to + at);
    });
  }
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {

HWY_EXPORT(round_runs);
HWY_EXPORT(round_pairs);

void round_to_words(Matrix<float> to, Matrix<const float> from, int64_t depth, int64_t columns) {
  const bool has_runs = from.column_stride != 1;
  if (has_runs && to.row_stride == 1)
    return HWY_DYNAMIC_DISPATCH(round_runs)(to.data, to.column_stride, from.data, from.column_stride, depth,
                                            columns);
  if (!has_runs && to.column_stride == 1)
    return HWY_DYNAMIC_DISPATCH(round_pairs)(to.data, to.row_stride, from.data, from.row_stride, depth,
                                             columns);

  // The two lie across each other, so the words are made in a cached block, and transposed from there.
  constexpr int64_t block_words = 64;
  const Scratch block(block_words * columns);
  for (int64_t k = 0; k < depth; k += 2 * block_words) {
    const int64_t steps = std::min(2 * block_words, depth - k), words = divide_up(steps, 2);
    if (has_runs) {
      round_to_words({block.data(), 1, block_words}, from.from(k, 0), steps, columns);
      transpose(&to(k / 2, 0), to.row_stride, block.data(), block_words, columns, words);
    } else {
      round_to_words({block.data(), columns}, from.from(k, 0), steps, columns);
      transpose(&to(k / 2, 0), to.column_stride, block.data(), columns, words, columns);
    }
  }
}

}  // namespace actorflow
#endif
