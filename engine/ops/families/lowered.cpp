// What the passes make of a quantised model: roundings of floats, and products whose weights stay integers.
#include <algorithm>

#include "engine/ops/convolution.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/evaluation.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/quantized_matmul.hpp"
#include "engine/ops/required_dims.hpp"
#include "engine/ops/rounding.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/convert.hpp"

namespace actorflow {
namespace {

using namespace matmul_ports;

Operator rounding(const char* name) {
  Operator op = elementwise(name, {1}, {DType::float32}, [](const Call& call) {
    cast_into(call.output(), convert(call.input(0), rounding_of(call.node()).value()));
  });
  op.in_onnx = false;
  return op;
}

Tensor apply(std::string op, const std::vector<Tensor>& inputs, const Attributes& attributes = {}) {
  Node node{.op = std::move(op), .outputs = {0}, .attributes = attributes};
  for (const Tensor& input : inputs) node.inputs.push_back(input ? 0 : absent);
  return evaluate(node, inputs)[0];
}

// The data, the weights and the bias as the numbers that they stand for. In float64, sums of whole numbers
// are exact.
std::vector<Tensor> real_operands(const Call& call, int64_t column_axis) {
  const auto input = [&](NamedPort named) { return named.find(call) ? call.input(named.port) : Tensor(); };
  Tensor data = call.input(0);
  if (input(input_scale))
    data = apply("DequantizeLinear", {data, input(input_scale), input(input_zero_point)});
  std::vector operands{
      data,
      apply("DequantizeLinear", {call.input(1), input(weight_scales), input(weight_zero_points)},
            {{"axis", column_axis}}),
      input(bias)};
  for (Tensor& operand : operands) operand = operand ? cast(operand, DType::float64) : operand;
  return operands;
}

void matmul_types(Site& site) {
  check(site.dtype(0) == (site.has_input(input_scale.port) ? DType::uint8 : DType::float32) &&
            site.dtype(1) == DType::int8,
        "it takes float32, or uint8 with a scale, and weights of int8");
  site.set_dtype(0, DType::float32);
}

void require_columns(const Site& site, Dim columns) {
  for (NamedPort named : {bias, weight_scales, weight_zero_points}) require_dims(site, named.port, {columns});
  for (NamedPort named : {input_scale, input_zero_point})
    check(!named.find(site) || may_equal(product(site.dims(named.port)), 1), "its {} must be one number",
          named.name);
}

void matmul_shapes(Site& site) {
  Dims weights = site.dims(1);
  check(weights.size() == 2, "the weights must be a matrix");
  if (site.attributes().flag("transB")) std::ranges::reverse(weights);
  site.set_dims(0, matmul_dims(site.dims(0), weights));
  require_columns(site, weights[1]);
}

void multiply(const Call& call) {
  const bool is_transposed = call.attributes().flag("transB");
  std::vector<Tensor> operands = real_operands(call, is_transposed ? 0 : 1);
  const Shape shape = operands[0].shape();
  operands[0] = operands[0].reshaped({count_of(std::span(shape).first(shape.size() - 1)), shape.back()});
  cast_into(call.output(), apply("Gemm", operands, call.attributes()));
}

Operator quantized_matmul(std::string name, std::function<void(Site&)> shapes,
                          std::function<void(const Call&)> compute, std::function<double(const Site&)> work) {
  return {.name = std::move(name),
          .inputs = {4, 7},
          .dtypes = {DType::float32, DType::uint8},
          .in_onnx = false,
          .types = matmul_types,
          .shapes = std::move(shapes),
          .compute = std::move(compute),
          .work = std::move(work)};
}

const OperatorFamily family{
    "Quantised matmuls",
    {
        rounding("FakeQuantize"),
        rounding("RoundToBFloat16"),
        quantized_matmul("QuantizedMatMul", matmul_shapes, multiply,
                         [](const Site& site) { return matmul_work(*site.output().dims, site.dims(0)); }),
        quantized_matmul(
            "QuantizedConv",
            [](Site& site) {
              convolution_shapes(site, 1, bias.port);
              require_columns(site, site.dims(1)[0]);
            },
            [](const Call& call) {
              cast_into(call.output(), apply("Conv", real_operands(call, 0), call.attributes()));
            },
            [](const Site& site) { return convolution_work(site, 1); }),
    }};

}  // namespace

bool selects_elements(const Node& node) {
  constexpr std::string_view moves[] = {"Concat", "DepthToSpace", "Expand", "Gather", "MaxPool",
                                        "Slice",  "SpaceToDepth", "Split",  "Tile",   "Transpose"};
  if (node.body || (node.op == "MaxPool" && node.outputs.size() > 1)) return false;
  const Attributes& attributes = node.attributes;
  if (node.op == "Pad")
    return attributes.text("mode", "constant") != "constant" &&
           (node.inputs.size() < 3 || node.inputs[2] == absent);
  if (node.op == "Resize") {
    return attributes.text("mode", "nearest") == "nearest" &&
           attributes.text("coordinate_transformation_mode", "") != "tf_crop_and_resize";
  }
  return operator_of(node).kind == Kind::view || std::ranges::count(moves, node.op) != 0;
}

size_t data_input_count(const Node& node) {
  return std::min(operator_of(node).data_inputs, node.inputs.size());
}

}  // namespace actorflow
