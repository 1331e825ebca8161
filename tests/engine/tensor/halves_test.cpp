#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <numeric>

#include "engine/tensor/cast.hpp"

namespace actorflow::test {

TEST_CASE("every float16 widens exactly and comes back", "[kernels]") {
  const Tensor halves(DType::float16, {1 << 16});
  auto* const bits = reinterpret_cast<uint16_t*>(halves.bytes());
  std::iota(bits, bits + halves.count(), 0);
  const Tensor wide = cast(halves, DType::float32);
  const Tensor again = cast(cast(wide, DType::float16), DType::float32);
  for (int index = 0; index < halves.count(); ++index) {
    const int exponent = index >> 10 & 31, fraction = index & 1023;
    const float finite =
        std::ldexp(static_cast<float>(exponent == 0 ? 2 * fraction : 1024 + fraction), exponent - 25);
    const float special = fraction == 0 ? INFINITY : NAN;
    const float wanted = std::copysign(exponent == 31 ? special : finite, index >> 15 == 0 ? 1.0F : -1.0F);
    for (const float actual : {wide.data<float>()[index], again.data<float>()[index]}) {
      const bool is_right = std::isnan(wanted)
                                ? std::isnan(actual)
                                : std::bit_cast<uint32_t>(actual) == std::bit_cast<uint32_t>(wanted);
      if (!is_right) FAIL("the bits " << index << " give " << actual << ", not " << wanted);
    }
  }
  CHECK(std::isinf(to_reals(cast(Tensor::scalar(65520.0F), DType::float16))[0]));
}

}  // namespace actorflow::test
