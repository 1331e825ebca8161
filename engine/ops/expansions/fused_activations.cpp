// Products, biases and activations that ONNX Runtime's optimisers have fused. The planner fuses them anew.
#include <algorithm>
#include <numeric>

#include "engine/ops/expansions/vocabulary.hpp"

namespace actorflow::expansions {
namespace {

Symbol gelu(Symbol x) { return applied("Gelu", x); }
Symbol fast_gelu(Symbol x) { return x.composer->op("Gelu", {x}, {{"approximate", "tanh"}}); }

// The activation that the node names, with its parameters in the order of ONNX Runtime's lists.
Symbol activated(Expander& e, Symbol x, const Attributes& parameters) {
  const std::string name = e.attributes({"activation"}).text("activation", "");
  if (name.empty()) return x;
  const auto alpha = [&] { return parameters.real("alpha"); };
  const auto beta = [&] { return parameters.real("beta"); };
  if (name == "Clip") return applied("Clip", x, number_like(x, alpha()), number_like(x, beta()));
  if (name == "ScaledTanh") return applied("Tanh", x * beta()) * alpha();
  if (name == "ParametricSoftplus") return applied("Softplus", x * beta()) * alpha();
  const Texts standard{"Elu",     "HardSigmoid", "HardSwish", "LeakyRelu", "Relu",           "Selu",
                       "Sigmoid", "Softplus",    "Softsign",  "Tanh",      "ThresholdedRelu"};
  check<Unsupported>(std::ranges::count(standard, name) != 0, "the activation {} is not supported", name);
  return e.op(name, {x}, parameters);
}

Symbol convolved(Expander& e, Symbol image, Symbol filters) {
  Symbols inputs{image, filters};
  if (const Symbol bias = e.optional_input(2)) inputs.push_back(bias);
  return e.op("Conv", inputs,
              e.attributes({"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"}));
}

Symbols fused_convolution(Expander& e) {
  const Reals given = e.attributes({"activation_params"}).reals("activation_params", Reals{});
  check(given.size() <= 2, "no activation has {} parameters", given.size());
  Attributes parameters;
  for (size_t i = 0; i < given.size(); ++i) parameters.set(i == 0 ? "alpha" : "beta", given[i]);
  return {activated(e, plus(convolved(e, e.input(0), e.input(1)), e.optional_input(3)), parameters)};
}

// Its filters have their channels last too.
Symbols channels_last_convolution(Expander& e) {
  const Symbol filters = channels_first(e.input(1));
  return {with_channels_first(e.input(0), true, [&](Symbol image) { return convolved(e, image, filters); })};
}

Symbols fused_gemm(Expander& e) {
  Symbols inputs{e.input(0), e.input(1)};
  if (const Symbol bias = e.optional_input(2)) inputs.push_back(bias);
  Attributes parameters;
  for (const auto& [name, value] : e.attributes({"activation_alpha", "activation_beta", "activation_gamma"}))
    parameters.set(name.substr(name.find('_') + 1), value);
  return {
      activated(e, e.op("Gemm", inputs, e.attributes({"alpha", "beta", "transA", "transB"})), parameters)};
}

// With `moves_first`, the matrices' rows run along the first axis.
Symbol matmul_operand(Symbol x, bool moves_first, bool swaps_last) {
  if ((!moves_first && !swaps_last) || x.rank() < 2) return x;
  Integers order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  if (moves_first) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (swaps_last) std::swap(order.end()[-2], order.back());
  return transposed(x, order);
}

Symbols fused_matmul(Expander& e) {
  return {e.op("MatMul", {matmul_operand(e.input(0), e.flag("transBatchA"), e.flag("transA")),
                          matmul_operand(e.input(1), e.flag("transBatchB"), e.flag("transB"))}) *
          e.real("alpha", 1)};
}

Symbols gemm_and_gelu(Expander& e) {
  return {fast_gelu(plus(e.op("MatMul", {e.input(0), e.input(1)}), e.optional_input(2)))};
}

Symbols quick_gelu(Expander& e) {
  return {e.input(0) * applied("Sigmoid", e.input(0) * e.real("alpha", 1.702))};
}

Symbols gated_gelu(Expander& e) {
  const Symbols halves =
      e.op_with_outputs(2, "Split", {e.input(0) + e.input(1)}, {{"axis", -1}, {"num_outputs", 2}});
  return {halves[0] * gelu(halves[1])};
}

Symbols bias_and_residual(Expander& e) {
  const Symbol biased = e.input(0) + e.input(1);
  return {biased + e.input(2)};
}

const ExpansionFamily family{
    contrib("FusedConv", fused_convolution),
    contrib("NhwcConv", channels_last_convolution),
    contrib("FusedGemm", fused_gemm),
    contrib("FusedMatMul", fused_matmul),
    contrib("GemmFastGelu", gemm_and_gelu),
    contrib("Gelu", [](Expander& e) { return Symbols{gelu(e.input(0))}; }),
    contrib("BiasGelu", [](Expander& e) { return Symbols{gelu(e.input(0) + e.input(1))}; }),
    contrib("FastGelu",
            [](Expander& e) { return Symbols{fast_gelu(plus(e.input(0), e.optional_input(1)))}; }),
    contrib("QuickGelu", quick_gelu),
    contrib("BiasSplitGelu", gated_gelu),
    contrib("BiasAdd", bias_and_residual),
};

}  // namespace
}  // namespace actorflow::expansions
