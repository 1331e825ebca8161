#include <catch2/catch_test_macros.hpp>

#include "harness/gradients.hpp"

namespace actorflow::test {
namespace {

Attributes::Entry list(const char* name, Integers values) { return {name, std::move(values)}; }

// The batch is open, and so is the image unless the rule needs its size.
GradientCase on_image(std::string what, std::string op, const std::vector<Shape>& shapes,
                      Attributes attributes = {}, bool has_open_image = true) {
  GradientCase test{std::move(what), std::move(op), {}, std::move(attributes)};
  for (const Shape& shape : shapes) test.inputs.push_back(noise(shape, test.inputs.size()));
  test.open_axes = {0};
  for (size_t axis = 2; has_open_image && axis < shapes[0].size(); ++axis) test.open_axes.insert(axis);
  return test;
}

const GradientTable convolutions([] {
  return GradientCases{
      on_image("padded", "Conv", {{2, 3, 4, 5}, {4, 3, 3, 3}, {4}}, {list("pads", {1, 1, 1, 1})}),
      on_image("strides that leave a rest", "Conv", {{2, 2, 7, 6}, {3, 2, 2, 3}}, {list("strides", {3, 2})}),
      on_image("groups and dilations", "Conv", {{1, 4, 6, 5}, {6, 2, 2, 2}, {6}},
               {{"group", 2}, list("dilations", {3, 2}), list("pads", {0, 2, 1, 0})}),
      on_image("depthwise, automatic pads", "Conv", {{2, 3, 6, 5}, {3, 1, 3, 2}},
               {{"group", 3}, {"auto_pad", "SAME_LOWER"}, list("strides", {2, 2})}),
      on_image("one axis", "Conv", {{2, 2, 7}, {3, 2, 3}, {3}},
               {{"auto_pad", "SAME_UPPER"}, list("strides", {2})}),
      on_image("three axes", "Conv", {{1, 2, 3, 4, 3}, {2, 2, 2, 3, 1}}, {list("pads", {1, 0, 0, 0, 1, 2})}),
      on_image("strided", "ConvTranspose", {{2, 3, 3, 2}, {3, 2, 3, 3}, {2}},
               {list("strides", {2, 2}), list("pads", {1, 0, 1, 0}), list("output_padding", {1, 1})}),
      on_image("groups and dilations", "ConvTranspose", {{2, 4, 4}, {4, 3, 2}, {6}},
               {{"group", 2}, list("dilations", {3}), list("output_padding", {2})}),
      on_image("automatic pads", "ConvTranspose", {{1, 2, 3, 3}, {2, 2, 3, 1}},
               {{"auto_pad", "SAME_UPPER"}, list("strides", {2, 3})}),
      on_image("a given shape", "ConvTranspose", {{2, 2, 3, 3}, {2, 1, 3, 3}},
               {list("output_shape", {6, 8}), list("strides", {2, 2})}, false),
  };
});

const GradientTable pools([] {
  const Shape image{2, 2, 6, 5};
  const auto kernel = list("kernel_shape", {3, 2}), strides = list("strides", {2, 2}),
             pads = list("pads", {1, 0, 1, 1});
  return GradientCases{
      on_image("overlapping", "MaxPool", {image}, {kernel, strides, pads}),
      on_image("dilated, rounded up", "MaxPool", {image},
               {kernel, strides, list("dilations", {1, 3}), {"ceil_mode", 1}}),
      on_image("one axis", "MaxPool", {{2, 3, 7}}, {list("kernel_shape", {3}), {"auto_pad", "SAME_UPPER"}}),
      on_image("padded", "AveragePool", {image}, {kernel, strides, pads}),
      on_image("counting the pads", "AveragePool", {image},
               {kernel, strides, pads, {"count_include_pad", 1}, {"ceil_mode", 1}}),
      on_image("three axes", "AveragePool", {{1, 2, 3, 4, 3}}, {list("kernel_shape", {2, 3, 1})}),
      on_image("cubes", "LpPool", {image}, {kernel, strides, pads, {"p", 3}}),
      on_image("an image", "GlobalMaxPool", {image}),
      on_image("an image", "GlobalAveragePool", {image}),
      on_image("no space", "GlobalAveragePool", {{2, 3}}),
      on_image("squares", "GlobalLpPool", {image}),
      on_image("magnitudes", "GlobalLpPool", {{2, 2, 5}}, {{"p", 1}}),
  };
});

GradientCase batch_norm(std::string what, const Shape& image, const Shape& features,
                        Attributes attributes = {}) {
  GradientCase test = on_image(std::move(what), "BatchNormalization", {image, features, features, features},
                               std::move(attributes), features.size() == 1);
  test.inputs.push_back(noise_between(features, 0.5, 2));
  return test;
}

GradientCase in_opset(int opset, GradientCase test) {
  test.opset = opset;
  return test;
}

const GradientTable norms([] {
  const Shape image{2, 6, 3, 2};
  return GradientCases{
      batch_norm("frozen", image, {6}),
      batch_norm("frozen rows", {4, 3}, {3}),
      batch_norm("one channel", {4}, {1}),
      in_opset(7, batch_norm("each place on its own", {3, 2, 4}, {2, 4}, {{"spatial", 0}})),
      batch_norm("training", image, {6}, {{"training_mode", 1}, {"epsilon", 0.1}}),
      on_image("an image", "InstanceNormalization", {image, {6}, {6}}),
      on_image("by channel", "GroupNormalization", {image, {6}, {6}}, {{"num_groups", 2}}),
      on_image("rows", "GroupNormalization", {{3, 6}, {6}, {6}}, {{"num_groups", 2}}),
      in_opset(18, on_image("by group", "GroupNormalization", {image, {3}, {3}}, {{"num_groups", 3}})),
      on_image("an odd size", "LRN", {image}, {{"size", 3}, {"alpha", 0.5}}),
      on_image("an even size", "LRN", {image}, {{"size", 4}, {"alpha", 2.0}, {"beta", 0.6}, {"bias", 2.0}}),
  };
});

}  // namespace

TEST_CASE("image gradients: convolutions", "[gradients]") { convolutions.check(); }
TEST_CASE("image gradients: pools", "[gradients]") { pools.check(); }
TEST_CASE("image gradients: norms", "[gradients]") { norms.check(); }

}  // namespace actorflow::test
