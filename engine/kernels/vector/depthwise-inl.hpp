// A line of a depthwise convolution, on the words of any arithmetic. It is included once for each instruction
// set.
#if defined(ACTORFLOW_DEPTHWISE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ACTORFLOW_DEPTHWISE_INL
#undef ACTORFLOW_DEPTHWISE_INL
#else
#define ACTORFLOW_DEPTHWISE_INL
#endif

#include "engine/kernels/vector/panels-inl.hpp"
#include "engine/kernels/vector/windows.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {

// Output pixels at a time. Each input pixel is loaded once for all of their windows that hold it.
inline constexpr int pixels = 7;

// Whether so many pixels from `first` are all there, and their windows hold no padding.
HWY_INLINE bool is_inside(const WindowLine& line, int64_t first) {
  const int64_t left = first * line.stride - line.pad;
  return left >= 0 && left + (pixels - 1) * line.stride + (line.kernel - 1) * line.dilation < line.width &&
         first + pixels <= line.out_width;
}

HWY_INLINE void begin_sums(V (&sums)[pixels], const RegisterEpilogue& finish, int64_t at) {
  HWY_UNROLL(8)
  for (V& sum : sums) sum = finish.bias == nullptr ? hn::Zero(d) : hn::LoadU(d, finish.bias + at);
}

template <class Dot, bool IsInside>
HWY_INLINE void store_sums(V (&sums)[pixels], const WindowLine& line, const RegisterEpilogue& finish,
                           int64_t first, int64_t at) {
  const V low = splat(finish.low), high = splat(finish.high);
  int64_t offset = first * line.channels + at;
  HWY_UNROLL(8)
  for (int pixel = 0; pixel < pixels; ++pixel, offset += line.channels) {
    if (!IsInside && first + pixel >= line.out_width) break;
    if (!Dot::has_integer_sums && finish.residual != nullptr)
      sums[pixel] += hn::LoadU(d, finish.residual + offset);
    Dot::store(Dot::has_integer_sums ? sums[pixel] : clamp(sums[pixel], low, high), line.output, offset);
  }
}

template <class Dot, int Kernel, int Stride, bool IsInside>
HWY_INLINE void depthwise_pixels(const WindowLine& line, const float* weights, const RegisterEpilogue& finish,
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
            sums[pixel] = Dot::multiply_add(value, taps[tap], sums[pixel]);
        }
      }
    }
    store_sums<Dot, IsInside>(sums, line, finish, first, at);
  }
}

template <class Dot, int Kernel, int Stride>
void depthwise(WindowLine line, const float* weights, RegisterEpilogue finish) {
  for (int64_t first = 0; first < line.out_width; first += pixels) {
    if (is_inside(line, first)) {
      depthwise_pixels<Dot, Kernel, Stride, true>(line, weights, finish, first);
    } else {
      depthwise_pixels<Dot, Kernel, Stride, false>(line, weights, finish, first);
    }
  }
}

// For any window. It loads an input pixel again for each window that holds it.
template <class Dot, bool IsInside>
HWY_INLINE void loose_pixels(const WindowLine& line, const float* weights, const RegisterEpilogue& finish,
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
            sums[pixel] =
                Dot::multiply_add(hn::LoadU(d, input + x * channels + pixel * step), weight, sums[pixel]);
        }
      }
    }
    store_sums<Dot, IsInside>(sums, line, finish, first, at);
  }
}

template <class Dot>
void loose_depthwise(WindowLine line, const float* weights, RegisterEpilogue finish) {
  for (int64_t first = 0; first < line.out_width; first += pixels) {
    if (is_inside(line, first)) {
      loose_pixels<Dot, true>(line, weights, finish, first);
    } else {
      loose_pixels<Dot, false>(line, weights, finish, first);
    }
  }
}

template <class Dot>
void any_depthwise(const WindowLine& line, const float* weights, const RegisterEpilogue& finish) {
  if (!has_unrolled_depthwise(line.kernel, line.stride) || line.dilation != 1)
    return loose_depthwise<Dot>(line, weights, finish);
  using Kernel = void (*)(WindowLine, const float*, RegisterEpilogue);
  constexpr Kernel kernels[][2] = {{depthwise<Dot, 3, 1>, depthwise<Dot, 3, 2>},
                                   {depthwise<Dot, 5, 1>, depthwise<Dot, 5, 2>},
                                   {depthwise<Dot, 7, 1>, depthwise<Dot, 7, 2>}};
  kernels[line.kernel / 2 - 1][line.stride - 1](line, weights, finish);
}

}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
