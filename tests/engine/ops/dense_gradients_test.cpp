// The gradient rules of products, norms, softmax, attention and losses.
#include <catch2/catch_test_macros.hpp>

#include "harness/gradients.hpp"

namespace actorflow::test {
namespace {

std::vector<Tensor> noises(const std::vector<Shape>& shapes) {
  std::vector<Tensor> tensors;
  tensors.reserve(shapes.size());
  for (const Shape& shape : shapes) tensors.push_back(noise(shape, tensors.size() + 1));
  return tensors;
}

std::vector<Tensor> with(std::vector<Tensor> tensors, const Tensor& last) {
  tensors.push_back(last);
  return tensors;
}

const GradientTable products([]() -> GradientCases {
  GradientCases cases{
      {"matrices", "MatMul", noises({{3, 4}, {4, 2}})},
      {"a stack and a matrix", "MatMul", noises({{2, 3, 4}, {4, 5}})},
      {"a matrix and a stack", "MatMul", noises({{3, 4}, {2, 4, 5}})},
      {"stacks that broadcast", "MatMul", noises({{2, 1, 3, 4}, {3, 4, 2}})},
      {"a vector on the left", "MatMul", noises({{4}, {2, 4, 3}})},
      {"a vector on the right", "MatMul", noises({{2, 3, 4}, {4}})},
      {"two vectors", "MatMul", noises({{4}, {4}})},
  };
  for (const int64_t a : {0, 1}) {
    for (const int64_t b : {0, 1}) {
      const Shape left = a == 0 ? Shape{3, 4} : Shape{4, 3}, right = b == 0 ? Shape{4, 5} : Shape{5, 4};
      const Attributes flags{{"transA", a}, {"transB", b}};
      cases.push_back({"scaled, with a bias",
                       "Gemm",
                       noises({left, right, {5}}),
                       {{"transA", a}, {"transB", b}, {"alpha", 0.5}, {"beta", 2.0}}});
      cases.push_back(
          {"stacks", "BatchedGemm", noises({{2, left[0], left[1]}, {2, right[0], right[1]}}), flags});
      cases.push_back({"a stack and a matrix", "BatchedGemm", noises({{2, left[0], left[1]}, right}), flags});
    }
  }
  return cases;
});

const GradientTable norms([]() -> GradientCases {
  return {
      {"rows", "LayerNormalization", noises({{2, 3, 5}, {5}, {5}})},
      {"two axes and no shift",
       "LayerNormalization",
       noises({{2, 3, 4}, {3, 4}}),
       {{"axis", 1}, {"epsilon", 0.1}}},
      {"broadcast parameters", "LayerNormalization", noises({{2, 3, 4}, {4}, {2, 1, 1}}), {{"axis", 1}}},
      {"rows", "RMSNormalization", noises({{3, 5}, {5}})},
      {"a scale for each row", "RMSNormalization", noises({{3, 5}, {3, 1}})},
      {"Euclidean", "LpNormalization", noises({{3, 5}})},
      {"by magnitudes", "LpNormalization", noises({{3, 5}}), {{"p", 1}, {"axis", 0}}},
      {"channels", "MeanVarianceNormalization", noises({{2, 3, 2, 2}})},
      {"the last axis", "Softmax", noises({{3, 5}})},
      {"a middle axis", "Softmax", noises({{2, 3, 4}}), {{"axis", 1}}},
      {.what = "flattened", .op = "Softmax", .inputs = noises({{2, 3, 4}}), .opset = 11},
      {"a middle axis", "LogSoftmax", noises({{2, 3, 4}}), {{"axis", 1}}},
      {"flat almost everywhere", "Hardmax", noises({{3, 5}})},
  };
});

GradientCase attention(std::string what, std::vector<Tensor> inputs, Attributes attributes = {}) {
  return {.what = std::move(what),
          .op = "Attention",
          .inputs = std::move(inputs),
          .attributes = std::move(attributes),
          .open_inputs = 3,
          .open_axes = {0}};
}

const GradientTable attentions([]() -> GradientCases {
  const auto operands = noises({{2, 2, 3, 4}, {2, 2, 5, 4}, {2, 2, 5, 3}});
  const auto hides_a_row = Tensor::of<bool>({3, 5}, {true, false, true, true, false, false, false, false,
                                                     false, false, true, true, true, false, true});
  return {
      attention("plain", operands),
      attention("causal and scaled", operands, {{"is_causal", 1}, {"scale", 0.3}}),
      attention("capped, with a learned mask", with(operands, noise({2, 3, 5}, 9)), {{"softcap", 1.5}}),
      attention("a mask of flags", with(operands, hides_a_row)),
      attention("grouped heads", noises({{2, 4, 3, 2}, {2, 2, 3, 2}, {2, 2, 3, 2}, {4, 3, 3}}),
                {{"is_causal", 1}}),
      attention("packed, grouped heads", noises({{2, 3, 8}, {2, 5, 4}, {2, 5, 6}}),
                {{"q_num_heads", 4}, {"kv_num_heads", 2}}),
  };
});

const GradientTable losses([]() -> GradientCases {
  return {
      {"two tensors", "SquaredError", noises({{3, 4}, {3, 4}}), {}, 2},
      {"an ignored label", "CrossEntropy", {noise({3, 4}), ints({2, -100, 0})}, {{"axis", 1}}, 3},
      {"pixels",
       "CrossEntropy",
       {noise({2, 3, 2}), ints({2, 2}, {2, 1, 7, 0})},
       {{"axis", 1}, {"ignore_label", 7}},
       3},
  };
});

}  // namespace

TEST_CASE("the gradients of products match finite differences") { products.check(); }
TEST_CASE("the gradients of norms and softmax match finite differences") { norms.check(); }
TEST_CASE("the gradients of attention match finite differences") { attentions.check(); }
TEST_CASE("the gradients of losses match finite differences") { losses.check(); }

}  // namespace actorflow::test
