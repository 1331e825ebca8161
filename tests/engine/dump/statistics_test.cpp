#include "engine/tensor/statistics.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>

#include "engine/tensor/cast.hpp"
#include "engine/tensor/convert.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {
namespace {

void check_against_scalar_sums(const Tensor& tensor) {
  Statistics expected;
  for (double value : to_reals(convert(tensor, {tensor.dtype(), {}}))) expected.add(value);
  const Statistics actual = statistics_of(tensor);
  const auto exact_parts = [](const Statistics& all) {
    return std::tuple(all.count, all.min, all.max, all.negatives, all.positives, all.nans, all.infinities());
  };
  CHECK(exact_parts(actual) == exact_parts(expected));
  CHECK_THAT(actual.squares, Catch::Matchers::WithinRel(expected.squares, 1e-5));
  CHECK_THAT(actual.sum, Catch::Matchers::WithinAbs(expected.sum, 1e-4 * std::sqrt(expected.squares)));
}

}  // namespace

TEST_CASE("dump statistics hold at any length, scale, dtype and layout") {
  for (int64_t length : {0, 1, 7, 2049, 40001}) {
    for (double scale : {1e-30, 1.0, 1e30}) check_against_scalar_sums(noise({length}, 1, scale));
  }
  for (DType dtype : {DType::float16, DType::bfloat16, DType::float64, DType::int8, DType::boolean})
    check_against_scalar_sums(cast(noise({5000}, 2, 10), dtype));
  check_against_scalar_sums(convert(floats({1, 3, 1, 1}, {1, 2, 3}), {DType::float32, Layout::nc1hwc0()}));
}

TEST_CASE("dump statistics count what is not finite, and keep it out of the sums") {
  const Statistics all = statistics_of(floats({7}, {NAN, INFINITY, -INFINITY, -INFINITY, 0, -2, 3}));
  CHECK(std::tuple(all.nans, all.positive_infinities, all.negative_infinities, all.zeros()) ==
        std::tuple(1, 1, 2, 1));
  CHECK(std::tuple(all.min, all.max, all.sum, all.squares) == std::tuple(-2, 3, 1, 13));
  CHECK(md5_of(Tensor::list<uint8_t>({'a', 'b', 'c'})) == "900150983cd24fb0d6963f7d28e17f72");
}

}  // namespace actorflow::test
