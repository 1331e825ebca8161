#pragma once

#include <set>

#include "harness/graphs.hpp"

namespace actorflow::test {

/// One node. Its float32 inputs are differentiated, and the others are constants. `Tensor()` leaves one out.
struct GradientCase {
  std::string what;
  std::string op;
  std::vector<Tensor> inputs;
  Attributes attributes;
  size_t outputs = 1;
  /// The float32 inputs that are constants too.
  std::set<size_t> constants;
  /// In the check with symbolic sizes: how many leading inputs have them, and on which axes if not on all.
  size_t open_inputs = 1;
  std::set<size_t> open_axes;
  int opset = newest_opset;
};
using GradientCases = std::vector<GradientCase>;

/// A test file's cases. Defining it at namespace scope counts them towards `operators_with_gradient_cases`.
class GradientTable {
 public:
  explicit GradientTable(GradientCases (*cases)());

  GradientCases cases() const { return cases_(); }
  /// Holds each case to finite differences, with fixed sizes and with symbolic ones.
  void check() const;

 private:
  GradientCases (*cases_)();
};

std::set<std::string> operators_with_gradient_cases();

/// Holds the gradients of a graph's float32 inputs to finite differences, all in float64.
void check_gradients(const TestGraph& graph);

TestGraph graph_of(const GradientCase& test, bool has_open_sizes = false);

/// A graph with its backward pass, for `check_graph`. Each float output gets an input of noise as its
/// gradient, and the gradient of each float input becomes a further output. So feed the weights as inputs.
TestGraph with_backward(const TestGraph& forward);

/// Noise in float32 that lies between the two bounds.
Tensor noise_between(Shape shape, double low, double high, uint64_t seed = 0);

}  // namespace actorflow::test
