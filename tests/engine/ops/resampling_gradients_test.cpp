#include <catch2/catch_test_macros.hpp>

#include "harness/gradients.hpp"

namespace actorflow::test {
namespace {

Tensor image() { return noise({2, 2, 3, 4}); }

GradientCases padding_cases() {
  GradientCases cases{
      {"a constant that varies", "Pad", {image(), ints({1, -1, 2, 1}), Tensor::scalar(2.F), ints({-1, 2})}},
      {.what = "attributes",
       .op = "Pad",
       .inputs = {noise({2, 3})},
       .attributes = {{"pads", Integers{0, 1, 1, 2}}, {"value", 3.0}},
       .opset = 10}};
  for (const char* mode : {"constant", "reflect", "edge", "wrap"}) {
    cases.push_back({mode, "Pad", {image(), ints({0, 0, 2, 1, 0, 0, 1, 7})}, {{"mode", mode}}});
    cases.push_back({mode, "Pad", {image(), ints({-1, 2}), Tensor(), ints({-1})}, {{"mode", mode}}});
  }
  return cases;
}

GradientCases resizing_cases() {
  const Tensor scales = floats({4}, {1, 1, 2, 1.5}), sizes = ints({2, 2, 7, 2});
  GradientCases cases{
      {.op = "Upsample", .inputs = {image(), scales}, .constants = {1}, .opset = 9},
      {.what = "the first version",
       .op = "Resize",
       .inputs = {image(), scales},
       .attributes = {{"mode", "linear"}},
       .constants = {1},
       .opset = 10},
      {"no change", "Resize", {image(), Tensor(), Tensor(), ints({2, 2, 3, 4})}},
      {"antialias", "Resize", {image(), Tensor(), Tensor(), sizes}, {{"mode", "linear"}, {"antialias", 1}}},
  };
  for (const char* mode : {"nearest", "linear", "cubic"}) {
    const auto mapped = [&](const char* mapping) {
      return Attributes{{"mode", mode}, {"coordinate_transformation_mode", mapping}};
    };
    cases.push_back({mode, "Resize", {image(), Tensor(), scales}, mapped("half_pixel"), 1, {2}});
    cases.push_back({mode, "Resize", {image(), Tensor(), Tensor(), sizes}, mapped("align_corners")});
    cases.push_back({mode,
                     "Resize",
                     {image(), floats({8}, {0, 0, -0.3F, 0.2F, 1, 1, 0.9F, 1.4F}), Tensor(), sizes},
                     mapped("tf_crop_and_resize"),
                     1,
                     {1}});
  }
  return cases;
}

GradientCases sampling_cases() {
  GradientCases cases{
      {"overlapping", "Col2Im", {noise({2, 8, 6}), ints({3, 4}), ints({2, 2})}},
      {"padded",
       "Col2Im",
       {noise({1, 4, 6}), ints({4, 3}), ints({2, 2})},
       {{"pads", Integers{1, 0, 1, 1}}, {"strides", Integers{2, 1}}, {"dilations", Integers{1, 2}}}}};
  for (const char* mode : {"nearest", "linear", "cubic"}) {
    for (int64_t index = 0; const char* padding : {"zeros", "border", "reflection"})
      cases.push_back({mode,
                       "GridSample",
                       {image(), noise({2, 3, 2, 2}, 1)},
                       {{"mode", mode}, {"padding_mode", padding}, {"align_corners", index++ % 2}}});
  }
  return cases;
}

const GradientTable padding{padding_cases}, resizing{resizing_cases}, sampling{sampling_cases};

TEST_CASE("the gradients of padding match finite differences", "[gradients]") { padding.check(); }

TEST_CASE("the gradients of resizing match finite differences", "[gradients]") { resizing.check(); }

TEST_CASE("the gradients of Col2Im and GridSample match finite differences", "[gradients]") {
  sampling.check();
}

}  // namespace
}  // namespace actorflow::test
