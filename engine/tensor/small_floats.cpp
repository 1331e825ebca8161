#include "engine/tensor/small_floats.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/tensor/cast.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

struct FloatFormat {
  int fraction_bits, bias;
  /// The sign's bit, and the codes of the largest number, of what is past it, and of NaN.
  uint8_t sign, largest, overflow, nan;

  /// Such a format has no negative zero.
  bool nan_is_sign() const { return nan == sign; }
};

FloatFormat float_format(DType dtype) {
  switch (dtype) {
    case DType::float8_e4m3fn:
      return {.fraction_bits = 3, .bias = 7, .sign = 0x80, .largest = 0x7E, .overflow = 0x7F, .nan = 0x7F};
    case DType::float8_e4m3fnuz:
      return {.fraction_bits = 3, .bias = 8, .sign = 0x80, .largest = 0x7F, .overflow = 0x80, .nan = 0x80};
    case DType::float8_e5m2:
      return {.fraction_bits = 2, .bias = 15, .sign = 0x80, .largest = 0x7B, .overflow = 0x7C, .nan = 0x7E};
    case DType::float8_e5m2fnuz:
      return {.fraction_bits = 2, .bias = 16, .sign = 0x80, .largest = 0x7F, .overflow = 0x80, .nan = 0x80};
    case DType::float4_e2m1fn:  // It has neither infinity nor NaN.
      return {.fraction_bits = 1, .bias = 1, .sign = 0x8, .largest = 0x7, .overflow = 0x7, .nan = 0};
    default:
      refuse_dtype(dtype);
  }
}

uint8_t encode_float(double value, const FloatFormat& format, bool saturates) {
  const uint8_t sign = std::signbit(value) ? format.sign : 0;
  if (std::isnan(value)) return format.nan | sign;
  constexpr double past_all = 0x1p20;
  const double magnitude = std::min(std::abs(value), past_all);
  const int exponent = std::max(std::ilogb(magnitude), 1 - format.bias);
  // The leading one of a normal number, and a carry from rounding, both add to the exponent's field.
  const auto code = ((exponent + format.bias - 1) << format.fraction_bits) +
                    std::lrint(std::ldexp(magnitude, format.fraction_bits - exponent));
  if (code > format.largest) return (saturates ? format.largest : format.overflow) | sign;
  return code == 0 && format.nan_is_sign() ? 0 : code | sign;
}

float decode_float(uint8_t byte, const FloatFormat& format) {
  if (byte == format.sign && format.nan_is_sign()) return NAN;
  const int code = byte & (format.sign - 1), one = 1 << format.fraction_bits, field = code / one;
  float magnitude = std::ldexp(static_cast<float>(code % one + (field == 0 ? 0 : one)),
                               std::max(field, 1) - format.bias - format.fraction_bits);
  if (code > format.largest) magnitude = code == format.overflow && code != format.nan ? INFINITY : NAN;
  return (byte & format.sign) != 0 ? -magnitude : magnitude;
}

// float8_e8m0fnu is a power of two, with no sign and no zero.
constexpr int power_bias = 127, power_nan = 0xFF;

uint8_t encode_power(double value, Narrowing narrowing) {
  if (std::isnan(value)) return power_nan;
  const double magnitude = std::clamp(std::abs(value), 0x1p-200, 0x1p200);
  const int exponent = std::ilogb(magnitude);
  const double fraction = std::ldexp(magnitude, -exponent);
  const bool rounds_up = narrowing.direction == Narrowing::up
                             ? fraction > 1
                             : narrowing.direction == Narrowing::nearest && fraction >= 1.5;
  const int code = exponent + power_bias + (rounds_up ? 1 : 0), nearest = std::clamp(code, 0, power_nan - 1);
  return code == nearest || narrowing.saturates ? nearest : power_nan;
}

}  // namespace

void narrow_into(const Tensor& to, const Tensor& from, Narrowing narrowing) {
  const Tensor reals = cast(from, DType::float64);
  const bool is_power = to.dtype() == DType::float8_e8m0fnu;
  const FloatFormat format = is_power ? FloatFormat{} : float_format(to.dtype());
  const double* values = reals.data<double>();
  auto* codes = reinterpret_cast<uint8_t*>(to.bytes());
  constexpr double encode_ns = 10;
  parallel_for(to.stored_count(), encode_ns, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      codes[i] = is_power ? encode_power(values[i], narrowing)
                          : encode_float(values[i], format, narrowing.saturates);
  });
}

Tensor widen_small_floats(const Tensor& tensor) {
  std::array<float, 256> table{};
  for (int code = 0; code < std::ssize(table); ++code) {
    table[code] = tensor.dtype() != DType::float8_e8m0fnu ? decode_float(code, float_format(tensor.dtype()))
                  : code == power_nan                     ? NAN
                                                          : std::ldexp(1.F, code - power_bias);
  }
  Tensor wide({DType::float32, tensor.layout()}, tensor.shape());
  const auto* codes = reinterpret_cast<const uint8_t*>(tensor.bytes());
  std::transform(codes, codes + tensor.stored_count(), wide.data<float>(),
                 [&](uint8_t code) { return table[code]; });
  return wide;
}

}  // namespace actorflow
