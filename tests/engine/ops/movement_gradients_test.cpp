#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "harness/gradients.hpp"
#include "harness/op_cases.hpp"

namespace actorflow::test {
namespace {

using Catch::Matchers::ContainsSubstring;

Tensor block(uint64_t seed = 1) { return noise({2, 3, 4}, seed); }

GradientCases movement_cases() {
  return {
      {"", "Identity", {block()}},
      {"", "Reshape", {block(), ints({0, -1})}},
      {.what = "an open batch", .op = "Reshape", .inputs = {block(), ints({-1, 2, 6})}, .open_axes = {0}},
      {"", "Flatten", {block()}, {{"axis", 2}}},
      {"", "Squeeze", {noise({2, 1, 3}), ints({1})}},
      {"", "Unsqueeze", {block(), ints({0, -1})}},
      {"a cycle", "Transpose", {block()}, {{"perm", Integers{1, 2, 0}}}},
      {"reversed", "Transpose", {block()}},
      {"", "Expand", {noise({3, 1}), ints({2, 1, 4})}},
      {"", "Tile", {noise({2, 3}), ints({3, 2})}},
      {"DCR", "DepthToSpace", {noise({2, 12, 2, 3})}, {{"blocksize", 2}}},
      {"CRD", "DepthToSpace", {noise({2, 12, 2, 3})}, {{"blocksize", 2}, {"mode", "CRD"}}},
      {"", "SpaceToDepth", {noise({2, 3, 4, 6})}, {{"blocksize", 2}}},
      {"", "ReverseSequence", {block(), ints({2, 1, 2})}},
      {"with an empty part", "Concat", {block(), noise({2, 0, 4}), noise({2, 1, 4}, 2)}, {{"axis", -2}}},
      {"", "Split", {block(), ints({1, 3})}, {{"axis", 2}}, 2},
      {"uneven", "Split", {block()}, {{"axis", 1}, {"num_outputs", 2}}, 2},
      {"steps", "Slice", {block(), ints({-1, 1}), ints({-9, 9}), ints({2, 1}), ints({-2, 1})}},
      {"no axes", "Slice", {block(), ints({1}), ints({2})}},
      {"nothing", "Slice", {block(), ints({1}), ints({1})}},
      {.what = "attributes",
       .op = "Slice",
       .inputs = {block()},
       .attributes = {{"starts", Integers{1}}, {"ends", Integers{3}}, {"axes", Integers{2}}},
       .opset = 9},
      {"", "Trilu", {block(), Tensor::scalar<int64_t>(1)}, {{"upper", 0}}},
  };
}

GradientCases indexing_cases() {
  const Tensor repeats = ints({2, 2}, {1, -1, 1, 0}), distinct = ints({2, 2}, {2, 0, 1, 3});
  GradientCases cases{
      {"an embedding", "Gather", {noise({5, 17}), repeats}},
      {"an inner axis", "Gather", {block(), repeats}, {{"axis", 1}}},
      {"one index", "Gather", {block(), Tensor::scalar<int64_t>(-1)}, {{"axis", -1}}},
      {"no index", "Gather", {block(), ints({0}, {})}},
      {"", "TopK", {block(), ints({2})}, {{"axis", 1}}, 2},
      {"no indices", "TopK", {block(), ints({2})}},
      {"an axis", "Compress", {block(), Tensor::list<bool>({true, false, true})}, {{"axis", 1}}},
      {"flattened", "Compress", {block(), Tensor::list<bool>({false, true, true})}},
      {"", "GatherElements", {noise({3, 4}), repeats}},
      {"", "GatherND", {block(), repeats}},
      {"a batch", "GatherND", {block(), ints({2, 2, 1}, {1, 1, 0, 2})}, {{"batch_dims", 1}}},
      {.op = "Scatter",
       .inputs = {noise({3, 4}), distinct, noise({2, 2}, 2)},
       .attributes = {{"axis", 1}},
       .opset = 10},
      {"", "ScatterElements", {noise({3, 4}), distinct, noise({2, 2}, 2)}, {{"axis", 1}}},
      {"", "ScatterND", {block(), repeats, noise({2, 4}, 2)}},
  };
  for (const char* how : {"add", "max", "min"}) {
    cases.push_back(
        {how, "ScatterElements", {noise({3, 4}), repeats, noise({2, 2}, 2)}, {{"reduction", how}}});
    cases.push_back({how, "ScatterND", {block(), ints({2, 1}, {1, 1}), block(2)}, {{"reduction", how}}});
  }
  return cases;
}

GradientCases reduction_cases() {
  GradientCases cases{{"zeros", "ReduceProd", {floats({3, 3}, {2, 0, 3, 0, 0, 4, 1, 2, 3}), ints({1})}}};
  for (const std::string op :
       {"ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceSumSquare", "ReduceL1",
        "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"}) {
    const Tensor x = op == "ReduceLogSum" ? noise_between({2, 3, 4}, 1, 2) : block();
    cases.push_back({"all axes", op, {x}, {{"keepdims", 0}}});
    cases.push_back({"the last axis", op, {x, ints({-1})}});
    cases.push_back({"axes apart", op, {x, ints({2, 0})}, {{"keepdims", 0}}});
    cases.push_back({"no axis", op, {x}, {{"noop_with_empty_axes", 1}}});
  }
  for (int64_t flag : {0, 1})
    cases.push_back(
        {"", "CumSum", {block(), Tensor::scalar<int64_t>(1)}, {{"exclusive", flag}, {"reverse", flag}}});
  return cases;
}

GradientCases matmul_cases() {
  const auto einsum = [](const std::string& equation, const std::vector<Shape>& shapes) {
    GradientCase test{equation, "Einsum", {}, {{"equation", equation}}};
    for (const Shape& shape : shapes) test.inputs.push_back(noise(shape, test.inputs.size()));
    return test;
  };
  return {
      einsum("bij,bjk->bik", {{2, 3, 4}, {2, 4, 2}}),
      einsum("...ij,...jk", {{2, 1, 3, 4}, {3, 4, 2}}),
      einsum("ij->i", {{2, 3}}),
      einsum("ij,ij->", {{2, 3}, {2, 1}}),
      einsum("a,ab,bc->c", {{2}, {2, 3}, {3, 2}}),
      {.op = "RotaryEmbedding",
       .inputs = {noise({2, 2, 3, 6}), noise({5, 2}, 1), noise({5, 2}, 2), ints({2, 3}, {0, 4, 2, 1, 1, 3})},
       .attributes = {{"rotary_embedding_dim", 4}},
       .constants = {1, 2}},
      {.what = "interleaved",
       .op = "RotaryEmbedding",
       .inputs = {noise({2, 3, 8}), noise({2, 3, 2}, 1), noise({2, 3, 2}, 2)},
       .attributes = {{"num_heads", 2}, {"interleaved", 1}},
       .constants = {1, 2}},
  };
}

const GradientTable movements{movement_cases}, indexing{indexing_cases}, reductions{reduction_cases},
    products{matmul_cases};

TEST_CASE("the gradients of data movement match finite differences", "[gradients]") { movements.check(); }

TEST_CASE("the gradients of indexing match finite differences", "[gradients]") { indexing.check(); }

TEST_CASE("the gradients of reductions match finite differences", "[gradients]") { reductions.check(); }

TEST_CASE("the gradients of Einsum and RotaryEmbedding match finite differences", "[gradients]") {
  products.check();
}

TEST_CASE("a part of a Split that is not used gets zeros", "[gradients]") {
  TestGraph g;
  check_gradients(
      g.gives({g.op_with_outputs(2, "Split", {g.random({3, 4}, Shape{-1, 4})}, {{"axis", 1}})[1]}));
}

TEST_CASE("an embedding's gradient has the same bits at any thread count", "[gradients]") {
  Integers tokens(3000);
  for (int64_t i = 0; i < std::ssize(tokens); ++i) tokens[i] = i * i % 97;
  TestGraph g;
  check_graph(with_backward(g.gives({g.op("Gather", {g.random({100, 40}), g.fed(ints(tokens))})})));
}

TEST_CASE("the gradient operators refuse shapes that do not fit", "[gradients]") {
  check_refusals({
      {"must have the shape [2, 4]", "GatherGradient", {noise({3, 4}), ints({0, 1}), ints({5, 4})}},
      {"out of range", "GatherGradient", {noise({1, 4}), ints({5}), ints({5, 4})}},
      {"must have the shape [2]",
       "SliceGradient",
       {noise({3}), ints({0}), ints({2}), Tensor(), Tensor(), ints({5})}},
      {"broadcast", "SumTo", {noise({3, 1}), ints({3, 2})}},
  });
}

TEST_CASE("a gradient that cannot be written is refused by name", "[gradients]") {
  CHECK_THROWS_WITH(with_backward(graph_of({"", "Det", {noise({2, 2})}})),
                    ContainsSubstring("Det has no gradient"));
  TestGraph g;
  g.gives({g.op("ReduceSum", {g.random({2, 3}), g.fed(ints({1}))})});
  CHECK_THROWS_WITH(with_backward(g),
                    ContainsSubstring("ReduceSum") && ContainsSubstring("only known during a run"));
}

}  // namespace
}  // namespace actorflow::test
