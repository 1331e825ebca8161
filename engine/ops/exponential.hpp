#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

/// Functions of exp(x) for x <= 0. The float versions have no branch or call, so loops over them vectorise.
/// They are within a few units in the last place, and NaN stays NaN.
namespace actorflow::exponential {

/// exp(x) is `power * (1 + excess)`.
struct Parts {
  float power, excess;
};

inline Parts split(float x) {
  // Adding this rounds to an integer, which is left in the low bits.
  constexpr float rounder = 0x1.8p23F;
  const float shifted = x * 1.44269504F + rounder, twos = shifted - rounder;
  const float r = x - twos * 0.693359375F + twos * 2.12194440e-4F;
  const float high_terms = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  const float excess = r + r * r * (0.5F + r * (1.0F / 6 + r * high_terms));
  const uint32_t unless_underflow = static_cast<uint32_t>(x < -104) - 1;
  // By way of a larger power, since a subnormal one has no exponent field.
  return {std::bit_cast<float>(((std::bit_cast<uint32_t>(shifted) + 127 + 32) << 23) & unless_underflow) *
              0x1p-32F,
          std::bit_cast<float>(std::bit_cast<uint32_t>(excess) & unless_underflow)};
}

inline double decay(double x) { return std::exp(x); }
inline float decay(float x) {
  const auto [power, excess] = split(x);
  return power * (1 + excess);
}

inline double tanh(double x) { return std::tanh(x); }
inline float tanh(float x) {
  const auto [power, excess] = split(-2 * std::abs(x));
  const float less_one = power * excess + (power - 1);
  return std::copysign(less_one / (2 + less_one), x);
}

template <class T>
inline T sigmoid(T x) {
  const T small = decay(-std::abs(x)), is_positive = (1 + std::copysign(T{1}, x)) / 2;
  return (is_positive + (1 - is_positive) * small) / (1 + small);
}

}  // namespace actorflow::exponential
