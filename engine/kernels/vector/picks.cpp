#include "engine/kernels/vector/picks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/vector/picks.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/tensor/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

// Rows at a time, over which the reading of a pick is shared.
constexpr int64_t batch = 8;

template <int64_t Height>
HWY_INLINE void pick_rows(Tile to, std::span<const Tile> inputs, std::span<const Pick> picks, int64_t first) {
  V rows[Height];
  HWY_UNROLL(8)
  for (V& row : rows) row = hn::Zero(d);
  for (const Pick& pick : picks) {
    const Tile from = inputs[pick.input];
    const auto chosen = hn::LoadU(integers, pick.lanes.data());
    const auto is_kept = hn::RebindMask(d, chosen < hn::Zero(integers));
    const auto order = hn::IndicesFromVec(d, hn::ZeroIfNegative(chosen));
    const Part source{from.stride - pick.from}, target{to.stride - pick.to};
    HWY_UNROLL(8)
    for (int64_t row = 0; row < Height; ++row) {
      rows[row] = hn::IfThenElse(
          is_kept, rows[row],
          hn::TableLookupLanes(source.load(from.data + (first + row) * from.stride + pick.from), order));
    }
    if (pick.to < 0) continue;
    HWY_UNROLL(8)
    for (int64_t row = 0; row < Height; ++row) {
      float* place = to.data + (first + row) * to.stride + pick.to;
      if (target.count >= lanes) {
        hn::StoreU(rows[row], d, place);
      } else {
        target.store(rows[row], place);
      }
    }
  }
}

void pick_all(Tile to, std::span<const Tile> inputs, std::span<const Pick> picks, int64_t row, int64_t end) {
  for (; row + batch <= end; row += batch) pick_rows<batch>(to, inputs, picks, row);
  for (; row < end; ++row) pick_rows<1>(to, inputs, picks, row);
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {

HWY_EXPORT(pick_all);

void pick_columns(Tile to, std::span<const Tile> inputs, std::span<const Pick> picks, int64_t first_row,
                  int64_t end_row) {
  HWY_DYNAMIC_DISPATCH(pick_all)(to, inputs, picks, first_row, end_row);
}

}  // namespace actorflow
#endif
