#include "engine/kernels/vector/windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/vector/windows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/kernels/vector/depthwise-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

void depthwise_floats(const WindowLine& line, const float* weights, const RegisterEpilogue& finish) {
  any_depthwise<FloatDot>(line, weights, finish);
}

// Several vectors of channels at a time, which share the loops over the window.
template <int Vectors, class Combine, class Scale>
HWY_INLINE void pool_vectors(const WindowLine& line, float identity, const Combine& combine,
                             const Scale& scale) {
  constexpr int64_t step = Vectors * lanes;
  for (int64_t pixel = 0; pixel < line.out_width; ++pixel) {
    const int64_t left = pixel * line.stride - line.pad, begin = std::max<int64_t>(left, 0),
                  end = std::min(left + line.kernel, line.width);
    for (int64_t next = 0; next < line.channels; next += step) {
      const int64_t at = std::min(next, line.channels - step);  // The last step overlaps the one before it.
      V results[Vectors];
      HWY_UNROLL(4)
      for (V& result : results) result = splat(identity);
      for (int64_t y = 0; y < line.lines; ++y) {
        const float* from = line.start_of(y) + begin * line.channels + at;
        for (int64_t x = begin; x < end; ++x, from += line.channels) {
          HWY_UNROLL(4)
          for (int v = 0; v < Vectors; ++v) results[v] = combine(results[v], hn::LoadU(d, from + v * lanes));
        }
      }
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v)
        hn::StoreU(scale(results[v], pixel), d, line.output + pixel * line.channels + at + v * lanes);
    }
  }
}

template <class Combine, class Scale>
HWY_INLINE void pool(WindowLine line, float identity, const Combine& combine, const Scale& scale) {
  if (line.channels >= 4 * lanes) return pool_vectors<4>(line, identity, combine, scale);
  if (line.channels >= 2 * lanes) return pool_vectors<2>(line, identity, combine, scale);
  pool_vectors<1>(line, identity, combine, scale);
}

void pool_maxima(const WindowLine& line) {
  pool(
      line, -infinity, [](V most, V x) HWY_ATTR { return maximum(x, most); },
      [](V most, int64_t) HWY_ATTR { return most; });
}

void pool_byte_maxima(const WindowLine& line) {
  const hn::Repartition<uint8_t, decltype(d)> bytes;
  pool(
      line, 0,
      [&](V most, V x)
          HWY_ATTR { return hn::BitCast(d, hn::Max(hn::BitCast(bytes, x), hn::BitCast(bytes, most))); },
      [](V most, int64_t) HWY_ATTR { return most; });
}

void pool_sums(const WindowLine& line, const float* scales) {
  pool(
      line, 0, [](V sum, V x) HWY_ATTR { return sum + x; },
      [=](V sum, int64_t pixel) HWY_ATTR { return sum * splat(scales[pixel]); });
}

void add_up_rows(float* to, const float* from, int64_t rows, int64_t columns, float scale) {
  // A few rows at a time, so that memory is read nearly in order.
  constexpr int64_t run = 16;
  for (int64_t first = 0; first < rows; first += run) {
    const int64_t end = std::min(first + run, rows);
    for_each_vector(columns, [&](int64_t at, auto access) HWY_ATTR {
      V sum = hn::Zero(d);
      for (int64_t row = first; row < end; ++row) sum += access.load(from + row * columns + at);
      if (first > 0) sum += access.load(to + at);
      access.store(end == rows ? sum * splat(scale) : sum, to + at);
    });
  }
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {

HWY_EXPORT(depthwise_floats);
HWY_EXPORT(pool_maxima);
HWY_EXPORT(pool_byte_maxima);
HWY_EXPORT(pool_sums);
HWY_EXPORT(add_up_rows);

bool has_unrolled_depthwise(int64_t kernel, int64_t stride) {
  return (kernel == 3 || kernel == 5 || kernel == 7) && stride <= 2;
}

void depthwise_line(const WindowLine& line, const float* weights, const RegisterEpilogue& finish) {
  HWY_DYNAMIC_DISPATCH(depthwise_floats)(line, weights, finish);
}

void max_pool_line(const WindowLine& line) { HWY_DYNAMIC_DISPATCH(pool_maxima)(line); }

void max_pool_byte_line(const WindowLine& line) { HWY_DYNAMIC_DISPATCH(pool_byte_maxima)(line); }

void sum_pool_line(const WindowLine& line, const float* scales) {
  HWY_DYNAMIC_DISPATCH(pool_sums)(line, scales);
}

void sum_rows(float* to, const float* from, int64_t rows, int64_t columns, float scale) {
  HWY_DYNAMIC_DISPATCH(add_up_rows)(to, from, rows, columns, scale);
}

}  // namespace actorflow
#endif
