#include "harness/gradients.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <numeric>

#include "engine/check.hpp"
#include "engine/graph/verifier.hpp"
#include "engine/ops/differentiate.hpp"
#include "engine/ops/evaluation.hpp"
#include "engine/passes/passes.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow::test {
namespace {

constexpr double step = 1e-6, tolerance = 1e-6;
constexpr int64_t max_single_elements = 24;

std::vector<const GradientTable*>& tables() {
  static std::vector<const GradientTable*> all;
  return all;
}

// A builder has no means to widen or differentiate its graph.
Graph& editable(TestGraph& test) {
  return const_cast<Graph&>(test.graph());  // NOLINT(cppcoreguidelines-pro-type-const-cast)
}

TestGraph copy_of(const TestGraph& test) {
  TestGraph copy;
  editable(copy) = test.graph();
  copy.inputs = test.inputs;
  return copy;
}

Tensor widened(const Tensor& tensor) {
  return tensor.dtype() == DType::float32 ? cast(tensor, DType::float64) : tensor;
}

TestGraph widened(const TestGraph& narrow) {
  TestGraph wide = copy_of(narrow);
  Graph& graph = editable(wide);
  for (auto& [name, tensor] : wide.inputs) tensor = widened(tensor);
  for (ValueId id = 0; id < graph.value_limit(); ++id) {
    Facts& facts = graph.value(id).facts;
    if (facts.dtype == DType::float32) facts.dtype = DType::float64;
    if (facts.value) facts.value = widened(facts.value);
  }
  for (NodeId id : graph.order()) {
    for (const char* name : {"to", "dtype", "stash_type"}) {
      if (graph.attributes(id).integer(name, 0) == onnx_code(DType::float32))
        graph.attributes(id).set(name, onnx_code(DType::float64));
    }
  }
  infer_shapes(graph);
  return wide;
}

bool holds_floats(const Tensor& tensor) { return dtypes::floats.contains(tensor.dtype()); }

double dot(const Tensor& a, const Tensor& b) {
  return std::inner_product(a.values<double>().begin(), a.values<double>().end(), b.data<double>(), 0.0);
}

std::string seed_name(size_t port) { return fmt::format("seed{}", port); }

Tensor seed_for(const Tensor& output, size_t port) {
  return cast(noise(output.shape(), 1000 + port), output.dtype());
}

std::vector<Tensor> outputs_of(const TestGraph& test) {
  return evaluate(test.graph(), inputs_in_order(test));
}

// The loss whose gradient at each output is that output's seed, with one input moved.
double loss_at(const TestGraph& test, size_t moved, const Tensor& direction, double distance) {
  std::vector<Tensor> inputs = inputs_in_order(test);
  inputs[moved] = inputs[moved].clone();
  for (const double* along = direction.data<double>(); double& x : inputs[moved].values<double>())
    x += distance * *along++;
  double loss = 0;
  for (size_t port = 0; const Tensor& output : evaluate(test.graph(), inputs)) {
    if (holds_floats(output)) loss += dot(output, seed_for(output, port));
    ++port;
  }
  return loss;
}

void check_input(const TestGraph& test, size_t port, const Tensor& gradient) {
  INFO("input " << port);
  const Shape shape = inputs_in_order(test)[port].shape();
  REQUIRE(gradient.shape() == shape);
  const auto check_along = [&](const Tensor& direction) {
    const double measured =
        (loss_at(test, port, direction, step) - loss_at(test, port, direction, -step)) / (2 * step);
    const double derived = dot(gradient, direction);
    CAPTURE(derived, measured);
    REQUIRE(std::abs(derived - measured) <= tolerance * (1 + std::abs(measured)));
  };
  // Single elements say where a fault is, and the random direction misses none.
  for (int64_t element = 0; element < gradient.count();
       element += divide_up(gradient.count(), max_single_elements)) {
    CAPTURE(element);
    const Tensor direction = Tensor::zeros(DType::float64, shape);
    direction.data<double>()[element] = 1;
    check_along(direction);
  }
  check_along(widened(noise(shape, 2000 + port)));
}

// Its nominal sizes are wrong, so that a rule which takes them for the real ones fails.
void open_sizes(Facts& input, const std::set<size_t>& axes) {
  for (size_t axis = 0; Dim& dim : *input.dims) {
    if (axes.empty() || axes.contains(axis)) dim = Dim::unknown(2 * dim.size());
    ++axis;
  }
}

}  // namespace

GradientTable::GradientTable(GradientCases (*cases)()) : cases_(cases) { tables().push_back(this); }

void GradientTable::check() const {
  for (const GradientCase& test : cases()) {
    for (bool has_open_sizes : {false, true}) {
      INFO(test.op << ": " << test.what << (has_open_sizes ? ", with symbolic sizes" : ""));
      CHECK_NOTHROW(check_gradients(graph_of(test, has_open_sizes)));
    }
  }
}

std::set<std::string> operators_with_gradient_cases() {
  std::set<std::string> names;
  for (const GradientTable* table : tables()) {
    for (const GradientCase& test : table->cases()) names.insert(test.op);
  }
  return names;
}

void check_gradients(const TestGraph& graph) {
  const TestGraph forward = widened(graph);
  const std::vector<Tensor> results = outputs_of(with_backward(forward));
  auto gradient = results.begin() + std::ssize(forward.graph().outputs());
  REQUIRE(gradient != results.end());
  for (size_t port = 0; const Tensor& input : inputs_in_order(forward)) {
    if (holds_floats(input)) check_input(forward, port, *gradient++);
    ++port;
  }
}

TestGraph graph_of(const GradientCase& test, bool has_open_sizes) {
  TestGraph graph(test.op, test.opset);
  std::vector<Wire> wires;
  for (const Tensor& input : test.inputs) {
    const size_t port = wires.size();
    const bool is_fed = input && input.dtype() == DType::float32 && !test.constants.contains(port);
    wires.push_back(is_fed ? graph.fed(input) : input ? graph.constant(input) : Wire{});
    if (is_fed && has_open_sizes && port < test.open_inputs)
      open_sizes(editable(graph).value(wires.back().id).facts, test.open_axes);
  }
  graph.gives(graph.op_with_outputs(test.outputs, test.op, wires, test.attributes));
  return graph;
}

TestGraph with_backward(const TestGraph& forward) {
  TestGraph test = copy_of(forward);
  Graph& graph = editable(test);
  infer_shapes(graph);
  std::vector<ValueId> sources;
  for (ValueId input : graph.inputs()) {
    if (holds_floats(test.inputs.at(graph.value(input).name))) sources.push_back(input);
  }
  std::vector<Seed> seeds;
  const std::vector<Tensor> outputs = outputs_of(test);
  for (size_t port = 0; port < outputs.size(); ++port) {
    if (!holds_floats(outputs[port])) continue;
    const ValueId output = graph.outputs()[port];
    test.inputs[seed_name(port)] = seed_for(outputs[port], port);
    seeds.push_back(
        {output, graph.add_input(seed_name(port), {outputs[port].dtype(), graph.value(output).facts.dims})});
  }
  const std::vector<ValueId> gradients = differentiate(graph, seeds, sources);
  for (size_t index = 0; index < sources.size(); ++index) {
    const std::string name = graph.value(sources[index]).name;
    const Tensor& input = test.inputs.at(name);
    graph.add_output("d" + name,
                     gradients[index] != absent
                         ? gradients[index]
                         : graph.add_constant("zeros", Tensor::zeros(input.dtype(), input.shape())));
  }
  verify(graph);
  return test;
}

Tensor noise_between(Shape shape, double low, double high, uint64_t seed) {
  Tensor tensor = noise(std::move(shape), seed, (high - low) / std::sqrt(12.0));
  for (float& value : tensor.values<float>()) value += static_cast<float>((low + high) / 2);
  return tensor;
}

}  // namespace actorflow::test
