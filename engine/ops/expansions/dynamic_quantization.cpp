// Products whose weights are quantised, and whose activations get their scales as the model runs.
#include "engine/ops/expansions/vocabulary.hpp"

namespace actorflow::expansions {
namespace {

// A stack of matrices has its scales as [..., 1, columns].
Symbol weights_by_column(Symbol weights, Symbol scale, Symbol zero_point) {
  return scale.rank() > 1 ? rescaled(weights, scale, zero_point) : dequantized(weights, scale, zero_point);
}

Symbols quantize_and_multiply(Expander& e) {
  const Symbols x = e.op_with_outputs(3, "DynamicQuantizeLinear", {e.input(0)});
  const Symbol product = e.op("MatMul", {dequantized(x[0], x[1], x[2]),
                                         weights_by_column(e.input(1), e.input(2), e.optional_input(3))});
  return {plus(product, e.optional_input(4))};
}

Symbols multiply_to_floats(Expander& e) {
  Symbol a_scale = e.input(2), b_scale = e.input(3);
  // ONNX Runtime only multiplies the two, and its optimiser writes them in either order.
  if (!is_single(a_scale) && is_single(b_scale)) std::swap(a_scale, b_scale);
  check<Unsupported>(is_single(a_scale), "an a_scale of more than one element is not supported");
  const Symbol product = e.op("MatMul", {dequantized(e.input(0), a_scale, e.optional_input(4)),
                                         weights_by_column(e.input(1), b_scale, e.optional_input(5))});
  return {plus(product, e.optional_input(6))};
}

// Only the weights are rounded. ONNX Runtime also rounds the input and each step's state, for speed.
Symbols lstm(Expander& e) {
  // The weights are [directions, depth, gates], with parameters for each direction or each of its gates.
  const auto weights = [&](size_t port, size_t scale_port) {
    const auto by_direction = [&](size_t at) { return reshaped(e.input(at), {0, 1, -1}); };
    return transposed(rescaled(e.input(port), by_direction(scale_port), by_direction(scale_port + 1)),
                      {0, 2, 1});
  };
  Symbols inputs{e.input(0), weights(1, 8), weights(2, 10)};
  for (size_t port = 3; port < 8; ++port) inputs.push_back(e.optional_input(port));
  return e.op_with_outputs(3, "LSTM", inputs,
                           e.attributes({"activation_alpha", "activation_beta", "activations", "clip",
                                         "direction", "hidden_size", "input_forget"}));
}

const ExpansionFamily family{
    contrib("DynamicQuantizeMatMul", quantize_and_multiply),
    contrib("MatMulIntegerToFloat", multiply_to_floats),
    contrib("DynamicQuantizeLSTM", lstm),
};

}  // namespace
}  // namespace actorflow::expansions
