#include <algorithm>

#include "engine/check.hpp"
#include "engine/kernels/vector/block_panels.hpp"
#include "engine/ops/evaluation.hpp"
#include "engine/ops/quantized_matmul.hpp"
#include "engine/ops/quantized_operands.hpp"
#include "engine/passes/quantization.hpp"
#include "engine/passes/rewriting.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/convert.hpp"

namespace actorflow {
namespace {

using namespace matmul_ports;

// A constant, or what a few nodes make of constants. This pass runs before they are folded.
Tensor constant_at(const Graph& graph, ValueId id) {
  if (id == absent) return {};
  if (graph.value(id).facts.is_constant()) return graph.value(id).facts.value;
  const Node* node = graph.producer(id);
  if (!is_one_of(*node,
                 {"QuantizeLinear", "DequantizeLinear", "Identity", "Cast", "Reshape", "Slice", "Transpose"}))
    return {};
  std::vector<Tensor> inputs;
  for (ValueId input : node->inputs) {
    if (!inputs.emplace_back(constant_at(graph, input)) && input != absent) return {};
  }
  return evaluate(*node, inputs)[0];
}

// Integer weights, as a DequantizeLinear or an integer matmul is given them.
struct Weights {
  Tensor values, scales, zero_points;
  /// The axis along which the scales vary, and how many places of it share one. Zero is one for each.
  int64_t axis = 0, block_size = 0;
  /// A Transpose of the matrix lies before the matmul.
  bool is_transposed = false;
};

std::optional<Weights> dequantized_weights(const Graph& graph, ValueId id) {
  const NodeId transpose = producer_if(graph, id, "Transpose");
  if (transpose != absent) {
    if (!graph.value(id).facts.has_rank(2) ||
        graph.node(transpose).attributes.integers("perm", Integers{1, 0})[0] != 1)
      return std::nullopt;
    id = graph.node(transpose).inputs[0];
  }
  if (producer_if(graph, id, "DequantizeLinear") == absent) return std::nullopt;
  const Node& node = *graph.producer(id);
  Weights weights{constant_at(graph, node.inputs[0]),       constant_at(graph, node.inputs[1]),
                  constant_at(graph, input_at(node, 2)),    node.attributes.integer("axis", 1),
                  node.attributes.integer("block_size", 0), transpose != absent};
  if (!weights.values || !weights.scales || (input_at(node, 2) != absent && !weights.zero_points))
    return std::nullopt;
  if (weights.axis < 0) weights.axis += std::ssize(weights.values.shape());
  return weights;
}

// A list of one number for all columns or for each, as one for each.
template <class T>
Tensor by_column(const Tensor& list, int64_t columns, double shift = 0) {
  const Reals given = list ? to_reals(list) : Reals{0};
  std::vector<T> values(columns);
  for (int64_t column = 0; column < columns; ++column)
    values[column] = static_cast<T>(given[column % given.size()] + shift);
  return Tensor::list(values);
}

// Adding the same to integers and to their zero points changes nothing. So each kernel takes one kind of
// byte.
Tensor shifted(const Tensor& integers, DType dtype, int shift) {
  if (shift == 0 && integers.dtype() == dtype) return integers;
  const Tensor result(dtype, integers.shape());
  std::transform(integers.bytes(), integers.bytes() + integers.count(), result.bytes(),
                 [shift](std::byte x) { return static_cast<std::byte>(static_cast<int>(x) + shift); });
  return result;
}

// One Conv, MatMul or Gemm, or their integer forms, on its way to an operator of the engine's own.
class Matmul {
 public:
  Matmul(Graph& graph, NodeId id)
      : graph_(graph),
        node_(graph.node(id)),
        convolves_(node_.op.starts_with("Conv")),
        inputs_(input_zero_point.port + 1, absent) {
    inputs_[0] = node_.inputs[0];
  }

  /// False for a Gemm that does more than add a value to each column.
  bool take_bias(const Weights& weights) {
    const Attributes& attributes = node_.attributes;
    if (attributes.flag("transA") || attributes.real("alpha", 1) != 1 || attributes.real("beta", 1) != 1)
      return false;
    const ValueId given = inputs_[bias.port] = input_at(node_, bias.port);
    return given == absent || graph_.value(given).facts.dims == Dims{columns(weights)};
  }

  bool has_byte_kernel(const Weights& weights) const {
    const Tensor& values = weights.values;
    if (!quantised::bytes.contains(values.dtype()) || values.count() == 0 || !has_rank_for(weights))
      return false;
    const auto is_by_column = [&](const Tensor& list) {
      return list.count() <= 1 || (list.rank() == 1 && weights.axis == column_axis(weights));
    };
    return weights.block_size == 0 && is_by_column(weights.scales) && is_by_column(weights.zero_points) &&
           values.count() / columns(weights) <= max_quantized_depth;
  }

  /// The kernel for a depthwise convolution takes no zero points, and floats are faster than the general one.
  bool is_faster_in_floats(const Weights& weights) const {
    return node_.attributes.integer("group", 1) > 1 && weights.values.shape()[1] == 1 &&
           std::ranges::any_of(signed_zero_points(weights, columns(weights)).values<int8_t>(),
                               std::identity{});
  }

  bool has_block_kernel(const Weights& weights) const {
    const Tensor& values = weights.values;
    return !convolves_ && has_rank_for(weights) &&
           (quantised::bytes | dtypes::nibbles).contains(values.dtype()) && weights.scales.rank() == 2 &&
           weights.scales.count() > 1 && weights.axis != column_axis(weights) && weights.block_size > 0 &&
           weights.block_size <= max_block_size && weights.block_size % block_size_step == 0;
  }

  void take_bytes(ValueId data, ValueId scale, ValueId zero_point) {
    inputs_[0] = data;
    inputs_[input_scale.port] = scale;
    inputs_[input_zero_point.port] = zero_point;
  }

  /// Both put the matmul in the place of `last`, which is itself or a node that follows from it.
  bool replace_with_bytes(NodeId last, const Weights& weights) {
    set(1, shifted(weights.values, DType::int8, shift_to_signed(weights)));
    set(weight_scales.port, by_column<float>(weights.scales, columns(weights)));
    const Tensor zero_points = signed_zero_points(weights, columns(weights));
    if (std::ranges::any_of(zero_points.values<int8_t>(), std::identity{}))
      set(weight_zero_points.port, zero_points);
    if (convolves_) return replace(last, "QuantizedConv", node_.attributes);
    return replace(last, "QuantizedMatMul", {{"transB", 1 - column_axis(weights)}});
  }

  bool replace_with_blocks(NodeId last, const Weights& weights) {
    const DType dtype = weights.values.dtype();
    const int bits = dtypes::nibbles.contains(dtype) ? 4 : 8, middle = 1 << (bits - 1);
    const int shift = dtype == DType::int8 || dtype == DType::int4 ? middle : 0;
    const auto columns_first = [&](const Tensor& matrix) {
      if (column_axis(weights) == 0) return matrix;
      return convert(matrix, {matrix.dtype(), Layout({1, 0})})
          .reshaped({matrix.shape()[1], matrix.shape()[0]});
    };
    const Tensor scales = columns_first(cast(weights.scales, DType::float32));
    set(1, packed(columns_first(shifted(weights.values, DType::uint8, shift)),
                  scales.shape()[1] * weights.block_size, bits));
    set(weight_scales.port, scales);
    const Tensor zero_points = columns_first(
        shifted(weights.zero_points ? weights.zero_points : Tensor::zeros(dtype, weights.scales.shape()),
                DType::uint8, shift));
    if (std::ranges::count(zero_points.values<uint8_t>(), middle) != zero_points.count())
      set(weight_zero_points.port, zero_points);
    return replace(last, "BlockMatMul", {{"bits", int64_t{bits}}, {"block_size", weights.block_size}});
  }

  int64_t column_axis(const Weights& weights) const {
    return convolves_ || node_.attributes.flag("transB") != weights.is_transposed ? 0 : 1;
  }
  int64_t columns(const Weights& weights) const { return weights.values.shape()[column_axis(weights)]; }
  bool has_rank_for(const Weights& weights) const {
    const size_t rank = weights.values.rank();
    return graph_.value(node_.inputs[0]).facts.dims && (convolves_ ? rank == 3 || rank == 4 : rank == 2);
  }

 private:
  static Tensor signed_zero_points(const Weights& weights, int64_t columns) {
    return by_column<int8_t>(weights.zero_points, columns, shift_to_signed(weights));
  }
  static int shift_to_signed(const Weights& weights) {
    return weights.values.dtype() == DType::uint8 ? -128 : 0;
  }

  static Tensor packed(const Tensor& levels, int64_t padded_depth, int bits) {
    const int64_t columns = levels.shape()[0], depth = levels.shape()[1], per_byte = 8 / bits;
    Tensor result = Tensor::zeros(DType::uint8, {columns, padded_depth / per_byte});
    const uint8_t* from = levels.data<uint8_t>();
    for (int64_t column = 0; column < columns; ++column) {
      uint8_t* to = result.data<uint8_t>() + column * result.shape()[1];
      for (int64_t k = 0; k < depth; ++k) to[k / per_byte] |= *from++ << (k % per_byte * bits);
    }
    return result;
  }

  void set(size_t port, const Tensor& tensor) {
    const std::string name = port == 1 ? graph_.value(node_.inputs[1]).name
                                       : fmt::format("{}/{}", node_.name, all[port - bias.port].name);
    inputs_[port] = graph_.add_constant(name, tensor);
  }

  bool replace(NodeId last, std::string op, Attributes attributes) {
    while (inputs_.back() == absent) inputs_.pop_back();
    Node node{node_.name, std::move(op), inputs_, graph_.node(last).outputs, std::move(attributes)};
    node.module = node_.module;
    if (const NodeId own = graph_.find_node(node_.name); own != last) graph_.remove_node(own);
    graph_.replace_node(last, std::move(node));
    return true;
  }

  Graph& graph_;
  Node node_;
  bool convolves_;
  std::vector<ValueId> inputs_;
};

bool is_one_number(const Graph& graph, ValueId id) {
  const auto& dims = graph.value(id).facts.dims;
  return dims && dims->size() <= 1 && product(*dims) == 1;
}

bool is_bytes_with_one_zero_point(const Graph& graph, ValueId data, ValueId zero_point) {
  return graph.value(data).facts.dtype == DType::uint8 &&
         (zero_point == absent || is_one_number(graph, zero_point));
}

// Conv(x, DequantizeLinear(weights)), and the same for MatMul and Gemm.
bool read_dequantized(Graph& graph, NodeId id, bool has_quantized_input) {
  const Node node = graph.node(id);
  const auto weights = dequantized_weights(graph, node.inputs[1]);
  Matmul matmul(graph, id);
  if (!weights || graph.value(node.outputs[0]).facts.dtype != DType::float32 ||
      !matmul.has_rank_for(*weights) || !matmul.take_bias(*weights))
    return false;
  if (matmul.has_block_kernel(*weights)) return matmul.replace_with_blocks(id, *weights);
  if (!matmul.has_byte_kernel(*weights) || matmul.is_faster_in_floats(*weights)) return false;
  if (has_quantized_input) return matmul.replace_with_bytes(id, *weights);

  // The scale of the input may be one that each run works out.
  if (producer_if(graph, node.inputs[0], "DequantizeLinear") == absent) return false;
  const Node& source = *graph.producer(node.inputs[0]);
  if (!is_bytes_with_one_zero_point(graph, source.inputs[0], input_at(source, 2)) ||
      !is_one_number(graph, source.inputs[1]) || graph.value(source.inputs[1]).facts.dtype != DType::float32)
    return false;
  matmul.take_bytes(source.inputs[0], source.inputs[1], input_at(source, 2));
  return matmul.replace_with_bytes(id, *weights);
}

// The stride of a ConvTranspose whose square kernel is a whole number of strides.
std::optional<int64_t> dividing_stride(const Node& node, const Shape& weights) {
  const Attributes& attributes = node.attributes;
  const Integers ones{1, 1}, zeros{0, 0}, strides = attributes.integers("strides", ones);
  const bool is_plain =
      attributes.integer("group", 1) == 1 && attributes.integers("dilations", ones) == ones &&
      attributes.integers("output_padding", zeros) == zeros && !attributes.has("output_shape") &&
      attributes.text("auto_pad", "NOTSET") == "NOTSET" &&
      std::ranges::min(attributes.integers("pads", zeros)) >= 0;
  if (!is_plain || weights.size() != 4 || weights[2] != weights[3] || strides[0] != strides[1] ||
      weights[2] % strides[0] != 0)
    return std::nullopt;
  return strides[0];
}

// The weights of a Conv with a filter for each place in a stride, and each of a ConvTranspose's own.
Weights by_place_in_stride(const Weights& weights, int64_t stride) {
  const Shape& shape = weights.values.shape();
  const int64_t taps = shape[2] / stride, places = stride * stride;
  const auto list = [](const Integers& numbers) { return Tensor::list(numbers); };
  const auto apply = [](std::string op, const std::vector<Tensor>& inputs, Attributes attributes = {}) {
    Node node{.op = std::move(op),
              .inputs = std::vector<ValueId>(inputs.size()),
              .outputs = {0},
              .attributes = std::move(attributes)};
    return evaluate(node, inputs)[0];
  };
  const Tensor reversed =
      apply("Slice", {weights.values.reshaped({shape[0], shape[1], taps, stride, taps, stride}),
                      list({-1, -1}), list({-taps - 1, -taps - 1}), list({2, 4}), list({-1, -1})});
  const auto repeated = [&](const Tensor& each) {
    return each && each.count() > 1 ? apply("Tile", {each, list({places})}) : each;
  };
  return {apply("Transpose", {reversed}, {{"perm", Integers{3, 5, 1, 0, 2, 4}}})
              .reshaped({places * shape[1], shape[0], taps, taps}),
          repeated(weights.scales), repeated(weights.zero_points)};
}

// Such a ConvTranspose is a Conv, a DepthToSpace and a Slice that cuts the pads off, which all run on bytes.
bool read_transposed(Graph& graph, NodeId id) {
  const Node node = graph.node(id);
  const auto weights = dequantized_weights(graph, node.inputs[1]);
  const auto stride = weights ? dividing_stride(node, weights->values.shape()) : std::nullopt;
  if (!stride || !quantised::bytes.contains(weights->values.dtype()) || weights->values.count() == 0 ||
      weights->block_size != 0 || (weights->scales.count() > 1 && weights->axis != 1) ||
      !graph.value(node.inputs[0]).facts.dims)
    return false;
  const Weights filters = by_place_in_stride(*weights, *stride);
  if (filters.values.count() / filters.values.shape()[0] > max_quantized_depth) return false;

  const auto list = [&](const Integers& numbers) {
    return graph.add_constant(node.name + "/list", Tensor::list(numbers));
  };
  const auto add = [&](const std::string& op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    return add_inferred(graph, node.name + "/" + op, op, std::move(inputs), std::move(attributes));
  };
  // Only its shape is read, before the integers take its place.
  const ValueId stand_in =
      graph.add_constant(node.name + "/filters", Tensor::zeros(DType::float32, filters.values.shape()));
  const ValueId given = input_at(node, bias.port);
  ValueId result = add(
      "Conv",
      {node.inputs[0], stand_in, given == absent ? absent : add("Tile", {given, list({*stride * *stride})})},
      {{"pads", Integers(4, filters.values.shape()[2] - 1)}});
  const NodeId conv = graph.value(result).producer;
  Matmul matmul(graph, conv);
  matmul.take_bias(filters);
  matmul.replace_with_bytes(conv, filters);

  if (const NodeId rounding = sole_user_if(graph, node.outputs[0], "FakeQuantize"); rounding != absent)
    result = add("FakeQuantize", {result}, graph.node(rounding).attributes);
  const Attributes spread{{"blocksize", *stride}};
  const Integers pads = node.attributes.integers("pads", Integers(4, 0));
  if (std::ranges::max(pads) == 0) return rewrite(graph, id, "DepthToSpace", {result}, spread);
  const auto end = [&](size_t place) { return pads[place] == 0 ? max_tensor_bytes : -pads[place]; };
  return rewrite(graph, id, "Slice",
                 {add("DepthToSpace", {result}, spread), list({pads[0], pads[1]}), list({end(2), end(3)}),
                  list({2, 3})});
}

// Splits the factor that scales integer sums into the input's one number and the weights' constant list.
std::optional<std::pair<ValueId, Tensor>> split_scale(const Graph& graph, ValueId factor, int64_t columns) {
  if (producer_if(graph, factor, "Mul") != absent) {
    for (ValueId input : graph.producer(factor)->inputs) {
      const ValueId other = other_input(*graph.producer(factor), input);
      const Tensor list = constant_at(graph, other);
      if (is_one_number(graph, input) && list && list.rank() <= 1 &&
          (list.count() == 1 || list.count() == columns))
        return std::pair(input, list);
    }
  }
  return is_one_number(graph, factor) ? std::optional(std::pair(factor, Tensor::scalar(1.F))) : std::nullopt;
}

// Cast(MatMulInteger(x, weights)) * scale, as dynamic quantisation writes it, and the same for ConvInteger.
bool read_integer(Graph& graph, NodeId id) {
  const Node node = graph.node(id);
  constexpr quantised::Ports ports = quantised::integer_ports;
  const NodeId cast = sole_user_if(graph, node.outputs[0], "Cast");
  const ValueId zero_point = input_at(node, ports.first.zero_point),
                weights_zero_point = input_at(node, ports.second.zero_point);
  Weights weights{constant_at(graph, node.inputs[1]), Tensor::scalar(1.F),
                  constant_at(graph, weights_zero_point)};
  Matmul matmul(graph, id);
  weights.axis = matmul.column_axis(weights);
  if (cast == absent || !weights.values || (weights_zero_point != absent && !weights.zero_points) ||
      !is_bytes_with_one_zero_point(graph, node.inputs[0], zero_point) || !matmul.has_byte_kernel(weights))
    return false;
  const ValueId sums = graph.node(cast).outputs[0];
  if (graph.value(sums).facts.dtype != DType::float32) return false;

  // A list broadcasts along the last axis, which only holds the columns of a matmul.
  const NodeId scaling = sole_user_if(graph, sums, "Mul");
  const auto scales = scaling == absent
                          ? std::nullopt
                          : split_scale(graph, other_input(graph.node(scaling), sums),
                                        node.op == "MatMulInteger" ? matmul.columns(weights) : 1);
  if (!scales) {
    matmul.take_bytes(node.inputs[0], graph.add_constant(node.name + "/scale", Tensor::scalar(1.F)),
                      zero_point);
    return matmul.replace_with_bytes(cast, weights);
  }
  weights.scales = scales->second;
  matmul.take_bytes(node.inputs[0], scales->first, zero_point);
  graph.remove_node(cast);
  return matmul.replace_with_bytes(scaling, weights);
}

}  // namespace

bool quantize_matmuls(Graph& graph, const PlanOptions& options) {
  if (!reads_quantization(options)) return false;
  const auto exact = exact_storage(graph);
  return sweep(graph, [&](NodeId id) {
    const Node& node = graph.node(id);
    if (is_one_of(node, {"MatMulInteger", "ConvInteger"})) return read_integer(graph, id);
    if (!is_one_of(node, {"Conv", "ConvTranspose", "MatMul", "Gemm"})) return false;
    const auto& input = exact[node.inputs[0]];
    const bool has_quantized_input = input && input->quantization;
    if (node.op == "ConvTranspose") return has_quantized_input && read_transposed(graph, id);
    return read_dequantized(graph, id, has_quantized_input);
  });
}

}  // namespace actorflow
