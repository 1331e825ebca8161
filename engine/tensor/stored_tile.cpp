#include "engine/tensor/stored_tile.hpp"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/tensor/stored_tile.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/tensor/stored_tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

template <class To, class From>
void convert_stored(const To to, const From from, int64_t rows, int64_t columns) {
  const V low = splat(to.lowest), high = splat(to.highest);
  for (int64_t row = 0; row < rows; ++row) {
    for_each_vector(columns, [&](int64_t at, auto access) HWY_ATTR {
      V value = from.load(row, at, access);
      if constexpr (From::is_quantized) value *= splat(from.unit);
      if constexpr (To::is_quantized) value = To::bounded(value / splat(to.unit), low, high);
      to.store(value, row, at, access);
    });
  }
}

void convert_rows(const StoredTile& to, const StoredTile& from, int64_t rows, int64_t columns) {
  with_stored(to, [&](const auto& target) HWY_ATTR {
    with_stored(from, [&](const auto& source) HWY_ATTR { convert_stored(target, source, rows, columns); });
  });
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {

HWY_EXPORT(convert_rows);

void convert_tile(const StoredTile& to, const StoredTile& from, int64_t rows, int64_t columns) {
  if (to.stride == columns && from.stride == columns) columns *= std::exchange(rows, 1);
  HWY_DYNAMIC_DISPATCH(convert_rows)(to, from, rows, columns);
}

}  // namespace actorflow
#endif
