#include "engine/kernels/vector/windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/vector/windows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/kernels/vector/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

// Output pixels at a time. Each input pixel is loaded once for all of their windows that hold it.
constexpr int pixels = 7;

// Whether so many pixels from `first` are all there, and their windows hold no padding.
HWY_INLINE bool is_inside(const WindowLine& line, int64_t first) {
  const int64_t left = first * line.stride - line.pad;
  return left >= 0 && left + (pixels - 1) * line.stride + (line.kernel - 1) * line.dilation < line.width &&
         first + pixels <= line.out_width;
}

HWY_INLINE void begin_sums(V (&sums)[pixels], const Finish& finish, int64_t at) {
  HWY_UNROLL(8)
  for (V& sum : sums) sum = finish.bias == nullptr ? hn::Zero(d) : hn::LoadU(d, finish.bias + at);
}

template <bool IsInside>
HWY_INLINE void store_sums(V (&sums)[pixels], const WindowLine& line, const Finish& finish, int64_t first,
                           int64_t at) {
  const V low = splat(finish.low), high = splat(finish.high);
  int64_t offset = first * line.channels + at;
  HWY_UNROLL(8)
  for (int pixel = 0; pixel < pixels; ++pixel, offset += line.channels) {
    if (!IsInside && first + pixel >= line.out_width) break;
    if (finish.residual != nullptr) sums[pixel] += hn::LoadU(d, finish.residual + offset);
    hn::StoreU(clamp(sums[pixel], low, high), d, line.output + offset);
  }
}

template <int Kernel, int Stride, bool IsInside>
HWY_INLINE void depthwise_pixels(const WindowLine& line, const float* weights, const Finish& finish,
                                 int64_t first) {
  const int64_t channels = line.channels, left = first * Stride - line.pad;
  for (int64_t at = 0; at < channels; at = next_vector(at, channels)) {
    V sums[pixels];
    begin_sums(sums, finish, at);
    for (int64_t y = 0; y < line.lines; ++y) {
      V taps[Kernel];
      HWY_UNROLL(8)
      for (int tap = 0; tap < Kernel; ++tap)
        taps[tap] = hn::LoadU(d, weights + (y * Kernel + tap) * channels + at);
      const float* input = line.start_of(y) + left * channels + at;
      HWY_UNROLL(32)
      for (int x = 0; x < (pixels - 1) * Stride + Kernel; ++x, input += channels) {
        if (!IsInside && static_cast<uint64_t>(left + x) >= static_cast<uint64_t>(line.width)) continue;
        const V value = hn::LoadU(d, input);
        HWY_UNROLL(8)
        for (int pixel = 0; pixel < pixels; ++pixel) {
          if (const int tap = x - pixel * Stride; tap >= 0 && tap < Kernel)
            sums[pixel] = hn::MulAdd(value, taps[tap], sums[pixel]);
        }
      }
    }
    store_sums<IsInside>(sums, line, finish, first, at);
  }
}

template <int Kernel, int Stride>
void depthwise(WindowLine line, const float* weights, Finish finish) {
  for (int64_t first = 0; first < line.out_width; first += pixels) {
    if (is_inside(line, first)) {
      depthwise_pixels<Kernel, Stride, true>(line, weights, finish, first);
    } else {
      depthwise_pixels<Kernel, Stride, false>(line, weights, finish, first);
    }
  }
}

// For any window. It loads an input pixel again for each window that holds it.
template <bool IsInside>
HWY_INLINE void loose_pixels(const WindowLine& line, const float* weights, const Finish& finish,
                             int64_t first) {
  const int64_t channels = line.channels, left = first * line.stride - line.pad,
                step = line.stride * channels;
  for (int64_t at = 0; at < channels; at = next_vector(at, channels)) {
    V sums[pixels];
    begin_sums(sums, finish, at);
    for (int64_t y = 0; y < line.lines; ++y) {
      const float* input = line.start_of(y) + at;
      for (int64_t tap = 0, x = left; tap < line.kernel; ++tap, x += line.dilation) {
        const V weight = hn::LoadU(d, weights + (y * line.kernel + tap) * channels + at);
        HWY_UNROLL(8)
        for (int pixel = 0; pixel < pixels; ++pixel) {
          if (IsInside || static_cast<uint64_t>(x + pixel * line.stride) < static_cast<uint64_t>(line.width))
            sums[pixel] = hn::MulAdd(hn::LoadU(d, input + x * channels + pixel * step), weight, sums[pixel]);
        }
      }
    }
    store_sums<IsInside>(sums, line, finish, first, at);
  }
}

void loose_depthwise(WindowLine line, const float* weights, Finish finish) {
  for (int64_t first = 0; first < line.out_width; first += pixels) {
    is_inside(line, first) ? loose_pixels<true>(line, weights, finish, first)
                           : loose_pixels<false>(line, weights, finish, first);
  }
}

void any_depthwise(const WindowLine& line, const float* weights, const Finish& finish) {
  if (!has_unrolled_depthwise(line.kernel, line.stride) || line.dilation != 1)
    return loose_depthwise(line, weights, finish);
  using Kernel = void (*)(WindowLine, const float*, Finish);
  constexpr Kernel kernels[][2] = {{depthwise<3, 1>, depthwise<3, 2>},
                                   {depthwise<5, 1>, depthwise<5, 2>},
                                   {depthwise<7, 1>, depthwise<7, 2>}};
  kernels[line.kernel / 2 - 1][line.stride - 1](line, weights, finish);
}

template <class Combine, class Scale>
HWY_INLINE void pool(WindowLine line, float identity, const Combine& combine, const Scale& scale) {
  for (int64_t pixel = 0; pixel < line.out_width; ++pixel) {
    const int64_t left = pixel * line.stride - line.pad, begin = std::max<int64_t>(left, 0),
                  end = std::min(left + line.kernel, line.width);
    for (int64_t at = 0; at < line.channels; at = next_vector(at, line.channels)) {
      V result = splat(identity);
      for (int64_t y = 0; y < line.lines; ++y) {
        for (int64_t x = begin; x < end; ++x)
          result = combine(result, hn::LoadU(d, line.input + (y * line.width + x) * line.channels + at));
      }
      hn::StoreU(scale(result, pixel), d, line.output + pixel * line.channels + at);
    }
  }
}

void pool_maxima(const WindowLine& line) {
  pool(
      line, -infinity, [](V most, V x) HWY_ATTR { return maximum(x, most); },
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

HWY_EXPORT(any_depthwise);
HWY_EXPORT(pool_maxima);
HWY_EXPORT(pool_sums);
HWY_EXPORT(add_up_rows);

bool has_unrolled_depthwise(int64_t kernel, int64_t stride) {
  return (kernel == 3 || kernel == 5 || kernel == 7) && stride <= 2;
}

void depthwise_line(const WindowLine& line, const float* weights, const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(any_depthwise)(line, weights, finish);
}

void max_pool_line(const WindowLine& line) { HWY_DYNAMIC_DISPATCH(pool_maxima)(line); }

void sum_pool_line(const WindowLine& line, const float* scales) {
  HWY_DYNAMIC_DISPATCH(pool_sums)(line, scales);
}

void sum_rows(float* to, const float* from, int64_t rows, int64_t columns, float scale) {
  HWY_DYNAMIC_DISPATCH(add_up_rows)(to, from, rows, columns, scale);
}

}  // namespace actorflow
#endif
