// What ONNX Runtime's quantiser writes in place of a float operator. Each becomes that operator again,
// between a DequantizeLinear and a QuantizeLinear, so that the planner meets one form of quantised model.
#include "engine/ops/expansions/vocabulary.hpp"

namespace actorflow::expansions {
namespace {

// An operand takes three ports: its integers, its scale and its zero point.
Symbol operand(Expander& e, size_t port, int64_t axis = -1) {
  return dequantized(e.input(port), e.input(port + 1), e.optional_input(port + 2), axis);
}

// By the scale at `port` and the zero point after it. With none, the result has the dtype of input 0.
Symbol quantized(Expander& e, Symbol x, size_t port) {
  const Symbol zero_point = e.optional_input(port + 1);
  return e.op("QuantizeLinear", {x, e.input(port), zero_point ? zero_point : number_like(e.input(0), 0)});
}

Expansion::Formula binary(const char* op) {
  return [op](Expander& e) { return Symbols{quantized(e, e.op(op, {operand(e, 0), operand(e, 3)}), 6)}; };
}

Symbols unary(Expander& e, const char* op, const Attributes& attributes = {}) {
  return {quantized(e, e.op(op, {operand(e, 0)}, attributes), 3)};
}

Symbols pool(Expander& e, const char* op, const Attributes& attributes = {}) {
  return {with_channels_first(e.input(0), e.flag("channels_last"), [&](Symbol image) {
    return quantized(e, e.op(op, {dequantized(image, e.input(1), e.optional_input(2))}, attributes), 3);
  })};
}

Symbols average_pool(Expander& e) {
  return pool(
      e, "AveragePool",
      e.attributes({"auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides"}));
}

Symbols max_pool(Expander& e) {
  const Attributes window =
      e.attributes({"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides"});
  return {
      with_channels_first(e.input(0), true, [&](Symbol image) { return e.op("MaxPool", {image}, window); })};
}

Symbols convolution(Expander& e) {
  return {with_channels_first(e.input(0), e.flag("channels_last"), [&](Symbol image) {
    Symbols inputs{image};
    for (size_t port = 1; port < 8; ++port) inputs.push_back(e.input(port));
    if (const Symbol bias = e.optional_input(8)) inputs.push_back(bias);
    return e.op("QLinearConv", inputs,
                e.attributes({"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"}));
  })};
}

Symbols concat(Expander& e) {
  Symbols parts;
  for (size_t port = 2; port < e.input_count(); port += 3) parts.push_back(operand(e, port));
  return {e.op("QuantizeLinear", {e.op("Concat", parts, e.attributes({"axis"})), e.input(0), e.input(1)})};
}

Symbols softmax(Expander& e) {
  const Symbol x = operand(e, 0);
  const int64_t axis = e.integer("axis", -1);
  if (e.integer("opset") >= 13) return {quantized(e, e.op("Softmax", {x}, {{"axis", axis}}), 3)};
  // Until then, Softmax took all the axes from its own on as one.
  return {e.reshape_like(quantized(e, applied("Softmax", e.op("Flatten", {x}, {{"axis", axis}})), 3),
                         e.input(0))};
}

Symbols where(Expander& e) {
  return {e.op("QuantizeLinear",
               {e.op("Where", {e.input(0), operand(e, 1), operand(e, 4)}), e.input(7), e.input(8)})};
}

// The int32 bias is added to the integer sums, so it shares their scale, and alpha.
Symbols gemm(Expander& e) {
  const Attributes attributes = e.attributes({"alpha", "transA", "transB"});
  Symbols inputs{operand(e, 0), operand(e, 3, e.flag("transB") ? 0 : 1)};
  if (const Symbol bias = e.optional_input(6))
    inputs.push_back(rescaled(bias, e.input(1) * e.input(4) * e.real("alpha", 1), {}));
  const Symbol y = e.op("Gemm", inputs, attributes);
  return {e.optional_input(7) ? quantized(e, y, 7) : y};
}

Expansion::Formula conversion(const char* op) {
  return [op](Expander& e) {
    return Symbols{e.op(op, {e.input(0), e.input(1), e.optional_input(2)}, e.attributes({"axis"}))};
  };
}

const ExpansionFamily family{
    contrib("QuantizeLinear", conversion("QuantizeLinear")),
    contrib("DequantizeLinear", conversion("DequantizeLinear")),
    contrib("QLinearAdd", binary("Add")),
    contrib("QLinearMul", binary("Mul")),
    contrib("QLinearSigmoid", [](Expander& e) { return unary(e, "Sigmoid"); }),
    contrib("QLinearLeakyRelu", [](Expander& e) { return unary(e, "LeakyRelu", e.attributes({"alpha"})); }),
    contrib("QLinearAveragePool", average_pool),
    contrib("QLinearGlobalAveragePool", [](Expander& e) { return pool(e, "GlobalAveragePool"); }),
    contrib("NhwcMaxPool", max_pool),
    contrib("QLinearConv", convolution),
    contrib("QLinearConcat", concat),
    contrib("QLinearSoftmax", softmax),
    contrib("QLinearWhere", where),
    contrib("QGemm", gemm),
};

}  // namespace
}  // namespace actorflow::expansions
