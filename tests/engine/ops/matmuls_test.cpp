#include <catch2/catch_test_macros.hpp>

#include "engine/tensor/cast.hpp"
#include "harness/op_cases.hpp"

namespace actorflow::test {

TEST_CASE("matmuls follow NumPy") {
  const Tensor a = ints({2, 2}, {1, 2, 3, 4}), v = ints({5, 6});
  check_ops({
      {"two vectors", "MatMul", {v, v}, {ints({}, {61})}},
      {"a vector and a stack", "MatMul", {v, ints({2, 2, 1}, {1, 2, 3, 4})}, {ints({2, 1}, {17, 39})}},
      {"an empty sum", "MatMul", {noise({2, 0}), noise({0, 1})}, {floats({2, 1}, {0, 0})}},
      {"overflow wraps", "MatMul", {ints({INT64_MAX, 1}), ints({2, 2})}, {ints({}, {0})}},
      {"integers", "Gemm", {a, a, v}, {ints({2, 2}, {25, 34, 33, 46})}, {{"transA", 1}, {"alpha", 2.0}}},
      {"a trace", "Einsum", {a}, {ints({}, {5})}, {{"equation", "ii"}}},
      {"three operands", "Einsum", {v, a, v}, {ints({}, {319})}, {{"equation", "i,ij,j"}}},
      {"a broadcast sum", "Einsum", {a, ints({2})}, {ints({6, 14})}, {{"equation", "...i,i->..."}}},
      {"an empty sum", "Einsum", {noise({1, 0})}, {floats({1}, {0})}, {{"equation", "ij->i"}}},
  });
  check_refusals({
      {"inner sizes 2 and 3", "MatMul", {a, ints({1, 2, 3})}},
      {"does not broadcast", "Gemm", {a, a, ints({1, 2, 2}, {1, 2, 3, 4})}},
      {"does not fit rank 2", "Einsum", {a}, {{"equation", "ijk"}}},
      {"distinct axes", "Einsum", {a}, {{"equation", "ij->ik"}}},
      {"needs equal sizes", "Einsum", {noise({2, 3})}, {{"equation", "ii"}}},
  });
}

TEST_CASE("a product of many blocks matches the plain loop") {
  const Tensor a = noise({40, 300}, 1), b = noise({520, 40}, 2);
  const Attributes transposed{{"transA", 1}, {"transB", 1}};
  const Tensor wide = run_op("Gemm", {cast(a, DType::float64), cast(b, DType::float64)}, transposed)[0];
  CHECK(relative_error(run_op("Gemm", {a, b}, transposed)[0], cast(wide, DType::float32)) < 1e-6);
}

TEST_CASE("byte products are exact") {
  const Tensor a = Tensor::of({4, 64}, std::vector<uint8_t>(256, 255));
  const Tensor b = Tensor::of({64, 2}, std::vector<int8_t>(128, -128));
  const Tensor by_row = Tensor::list<uint8_t>({0, 255, 254, 253}),
               by_column = Tensor::list<int8_t>({0, -127});
  const Tensor one = Tensor::scalar(1.0F), zero = Tensor::scalar<int8_t>(0);
  check_ops({
      {"extreme values, and zero points by row and column",
       "MatMulInteger",
       {a, b, by_row, by_column},
       {Tensor::of<int32_t>({4, 2}, {-2088960, -16320, 0, 0, -8192, -64, -16384, -128})}},
      {"ties go to even, and the rest saturates",
       "QLinearMatMul",
       {Tensor::of<int8_t>({1, 1}, {1}), one, zero, Tensor::of<int8_t>({1, 3}, {1, 3, -100}),
        floats({3}, {0.5, 0.5, 2}), zero, one, Tensor::scalar<int8_t>(1)},
       {Tensor::of<int8_t>({1, 3}, {1, 3, -128})}},
  });
  check_refusals(
      {{"input 3 must hold one value", "MatMulInteger", {a, b, Tensor(), Tensor::list<int8_t>({1, 2, 3})}}});
}

TEST_CASE("BlockMatMul scales each block of its weights") {
  // The depth is 3, so the second block is short. The columns hold the levels 9 6 15 and 0 8 7.
  const Tensor x = floats({1, 3}, {1, 2, 4}), nibbles = Tensor::of<uint8_t>({2, 2}, {0x69, 0x0F, 0x80, 0x07});
  const Tensor bytes = Tensor::of<uint8_t>({2, 4}, {129, 126, 135, 0, 120, 128, 127, 0});
  const Tensor scales = floats({2, 2}, {1, 0.5, 2, 4}),
               zero_points = Tensor::of<uint8_t>({2, 2}, {0, 1, 2, 3});
  const Attributes four{{"bits", 4}, {"block_size", 2}};
  check_ops({
      {"4 bits", "BlockMatMul", {x, nibbles, Tensor(), scales}, {floats({1, 2}, {11, -32})}, four},
      {"8 bits and a bias",
       "BlockMatMul",
       {x, bytes, floats({2}, {1, 2}), scales},
       {floats({1, 2}, {12, -30})},
       {{"bits", 8}, {"block_size", 2}}},
      {"zero points",
       "BlockMatMul",
       {x, nibbles, Tensor(), scales, zero_points},
       {floats({1, 2}, {49, 84})},
       four},
      {"the input is rounded, with ties to even",
       "BlockMatMul",
       {floats({1, 3}, {127, 2.5, 0}), nibbles, Tensor(), scales},
       {floats({1, 2}, {123, -2032})},
       {{"bits", 4}, {"block_size", 2}, {"quantizes_input", 1}}},
  });
  check_refusals({{"input 1 must have the shape", "BlockMatMul", {x, bytes, Tensor(), scales}, four}});
}

}  // namespace actorflow::test
