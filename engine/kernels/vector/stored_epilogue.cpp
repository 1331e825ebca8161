#include "engine/kernels/vector/stored_epilogue.hpp"

#include "engine/kernels/vector/bfloat16_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/vector/stored_epilogue.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/kernels/vector/panels-inl.hpp"
#include "engine/tensor/stored_tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

// Both read a vector of sums in the finish's unit. The vector is number `v` of its row.

class FloatReader {
 public:
  HWY_INLINE explicit FloatReader(float unit) : factor_(splat(1 / unit)) {}
  HWY_INLINE V operator()(V sums, int /*v*/) const { return sums * factor_; }

 private:
  V factor_;
};

class IntegerReader {
 public:
  HWY_INLINE IntegerReader(const StoredEpilogue& finish, int64_t columns) {
    HWY_UNROLL(4)
    for (int v = 0; v < max_vectors; ++v) {
      const Part part{std::max<int64_t>(columns - v * lanes, 0)};
      factors_[v] = part.load(finish.factors + v * lanes);
      addends_[v] = part.load(finish.addends + v * lanes);
    }
  }
  HWY_INLINE V operator()(V sums, int v) const {
    return hn::MulAdd(hn::ConvertTo(d, hn::BitCast(integers, sums)), factors_[v], addends_[v]);
  }

 private:
  V factors_[max_vectors], addends_[max_vectors];
};

// Calls `body(v, offset, access)` for each vector of a row. It goes a panel's width at a time, with `v` a
// constant.
template <class Body>
HWY_INLINE void for_each_panel_vector(int64_t length, const Body& body) {
  int64_t first = 0;
  for (; first + max_vectors * lanes <= length; first += max_vectors * lanes) {
    HWY_UNROLL(4)
    for (int v = 0; v < max_vectors; ++v) body(v, first + v * lanes, Whole{});
  }
  HWY_UNROLL(4)
  for (int v = 0; v < max_vectors; ++v) {
    const int64_t at = first + v * lanes;
    if (at >= length) return;
    if (at + lanes > length) return body(v, at, Part{length - at});
    body(v, at, Whole{});
  }
}

// Floats that are rounded as if they were stored as bytes.
class RoundedFloats : public Stored<uint8_t> {
 public:
  explicit RoundedFloats(const StoredTile& tile) : Stored(tile), floats_(tile) {}

  template <class Access>
  HWY_INLINE void store(V value, int64_t row, int64_t column, Access access) const {
    floats_.store(hn::Round(value) * splat(unit), row, column, access);
  }

 private:
  Stored<float> floats_;
};

// `real(sums, v, row, offset, access)` gives a vector of the result, in its unit and before the clamp.
template <class Result, class Real>
HWY_INLINE void store_rows(const Result& result, Tile sums, int64_t rows, int64_t columns,
                           const StoredEpilogue& finish, const Real& real) {
  const auto bound = [&](float x) HWY_ATTR {
    return splat(std::clamp(x / result.unit, result.lowest, result.highest));
  };
  const V low = bound(finish.low), high = bound(finish.high);
  for (int64_t row = 0; row < rows; ++row, sums.data += sums.stride) {
    for_each_panel_vector(columns, [&](int v, int64_t at, auto access) HWY_ATTR {
      result.store(Result::bounded(real(access.load(sums.data + at), v, row, at, access), low, high), row, at,
                   access);
    });
  }
}

template <class Result, class Reader>
HWY_INLINE void finish_as(const Result result, const Reader read, Tile sums, int64_t rows, int64_t columns,
                          const StoredEpilogue& finish) {
  const bool rounds = static_cast<bool>(finish.rounding);
  if (!finish.residual && !rounds)
    return store_rows(result, sums, rows, columns, finish,
                      [&](V sum, int v, auto...) HWY_ATTR { return read(sum, v); });
  const V lowest = splat(static_cast<float>(-finish.rounding.zero_point)), highest = lowest + splat(255);
  const V step = splat(finish.rounding.scale / result.unit);
  const auto rounded = [&](V sum, int v, auto...)
                           HWY_ATTR { return hn::Round(clamp(read(sum, v), lowest, highest)) * step; };
  if (!finish.residual) return store_rows(result, sums, rows, columns, finish, rounded);
  with_stored(finish.residual, [&](const auto residual) HWY_ATTR {
    const V factor = splat(residual.unit / result.unit);
    store_rows(result, sums, rows, columns, finish,
               [&](V sum, int v, int64_t row, int64_t at, auto access) HWY_ATTR {
                 const V value = rounds ? rounded(sum, v) : read(sum, v);
                 return hn::MulAdd(residual.load(row, at, access), factor, value);
               });
  });
}

template <class Result>
[[gnu::flatten, gnu::noinline]] void finish_into(const Result& result, Tile sums, int64_t rows,
                                                 int64_t columns, const StoredEpilogue& finish, float unit) {
  if (finish.has_integer_sums())
    return finish_as(result, IntegerReader(finish, columns), sums, rows, columns, finish);
  finish_as(result, FloatReader(unit), sums, rows, columns, finish);
}

// The usual case in a quantised network. With the width a constant, a row has no loop and no test.
template <int Vectors>
[[gnu::flatten, gnu::noinline]] void requantize(const StoredTile& to, Tile sums, int64_t rows,
                                                const StoredEpilogue& finish) {
  const IntegerReader read(finish, Vectors * lanes);
  store_rows(Stored<uint8_t>(to), sums, rows, Vectors * lanes, finish,
             [&](V sum, int v, auto...) HWY_ATTR { return read(sum, v); });
}

void finish_tile(const StoredTile& to, Tile sums, int64_t rows, int64_t columns,
                 const StoredEpilogue& finish) {
  if (to.dtype == DType::uint8 && finish.has_integer_sums() && !finish.residual && !finish.rounding &&
      columns % lanes == 0) {
    static constexpr auto by_width = []<int... Less>(std::integer_sequence<int, Less...>) {
      return std::array{requantize<Less + 1>...};
    }(std::make_integer_sequence<int, max_vectors>());
    return by_width[columns / lanes - 1](to, sums, rows, finish);
  }
  const auto store = [&](const auto& result)
                         HWY_ATTR { finish_into(result, sums, rows, columns, finish, finish.unit(to)); };
  if (to.is_float32() && to.quantization) return store(RoundedFloats(to));
  with_stored(to, store);
}

void scale_all(float* starts, float* factors, float* addends, const ColumnScaling& given, float unit) {
  // With the longest sums that are taken as integers, this much more still fits int32.
  constexpr float max_integer_bias = 0x1p27F;
  for_each_vector(given.columns, [&](int64_t at, auto access) HWY_ATTR {
    const V scale = access.load(given.scales + at, 1) * splat(given.rows.scale);
    const V bias = given.bias == nullptr ? hn::Zero(d) : access.load(given.bias + at);
    // A bias that the model stored as int32 joins the sums as that, so that a tie rounds as the model
    // defines.
    const V whole = hn::Round(bias / scale);
    const auto is_whole =
        hn::And(hn::Abs(whole) < splat(max_integer_bias),
                hn::Abs(hn::NegMulAdd(whole, scale, bias)) <= hn::Abs(bias) * splat(0x1p-22F));
    const auto shift = hn::Set(integers, given.rows.zero_point) * access.load_as(integers, given.sums + at);
    access.store(hn::BitCast(d, hn::ConvertInRangeTo(integers, hn::IfThenElseZero(is_whole, whole)) - shift),
                 starts + at);
    access.store(scale / splat(unit), factors + at);
    access.store(hn::IfThenZeroElse(is_whole, bias / splat(unit)), addends + at);
  });
}

void subtract_products(Tile sums, int64_t rows, int64_t columns, const int32_t* row_sums,
                       const int32_t* zero_points) {
  for (int64_t row = 0; row < rows; ++row, sums.data += sums.stride) {
    for_each_vector(columns, [&](int64_t at, auto access) HWY_ATTR {
      const auto excess = hn::Set(integers, row_sums[row]) * access.load_as(integers, zero_points + at);
      access.store(hn::BitCast(d, hn::BitCast(integers, access.load(sums.data + at)) - excess),
                   sums.data + at);
    });
  }
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {

HWY_EXPORT(finish_tile);
HWY_EXPORT(scale_all);
HWY_EXPORT(subtract_products);

void StoredEpilogue::fetch(const StoredTile& result, int64_t rows, int64_t columns) const {
  constexpr int64_t cache_line = 64;
  for (const StoredTile* tile : {&residual, &result}) {
    const int64_t size = size_of(tile->dtype);
    for (int64_t row = 0; *tile && row < rows; ++row) {
      for (int64_t at = 0; at < columns * size; at += cache_line)
        __builtin_prefetch(tile->data + row * tile->stride * size + at);
    }
  }
}

void scale_columns(StoredEpilogue& finish, float* memory, const ColumnScaling& scaling, float unit) {
  float *factors = memory + scaling.columns, *addends = factors + scaling.columns;
  HWY_DYNAMIC_DISPATCH(scale_all)(memory, factors, addends, scaling, unit);
  finish.bias = memory;
  finish.factors = factors;
  finish.addends = addends;
}

void subtract_zero_points(Tile sums, int64_t rows, int64_t columns, const int32_t* row_sums,
                          const int32_t* zero_points) {
  HWY_DYNAMIC_DISPATCH(subtract_products)(sums, rows, columns, row_sums, zero_points);
}

void finish_sums(const StoredTile& to, Tile sums, int64_t rows, int64_t columns,
                 const StoredEpilogue& finish) {
  // Rows that have no parameters by column, and no gaps, are one long row.
  if (!finish.has_integer_sums() && !finish.residual && to.stride == columns && sums.stride == columns)
    columns *= std::exchange(rows, 1);
  HWY_DYNAMIC_DISPATCH(finish_tile)(to, sums, rows, columns, finish);
}

}  // namespace actorflow
#endif
