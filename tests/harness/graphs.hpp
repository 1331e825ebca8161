#pragma once

#include "api/engine.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {

/// A small graph, with the tensors to run it on.
class TestGraph : public GraphBuilder {
 public:
  using GraphBuilder::GraphBuilder;

  /// An input that is fed this tensor. It is declared with another shape, if one is given.
  Wire fed(const Tensor& tensor, const std::optional<Shape>& declared = {});
  /// An input that is fed noise.
  Wire random(const Shape& shape, const std::optional<Shape>& declared = {});
  /// A constant of noise.
  Wire weight(const Shape& shape, double scale = 1);
  Wire scalar(float value) { return constant(Tensor::scalar(value)); }
  Wire list(const Integers& values) { return constant(Tensor::list(values)); }
  /// Adds outputs, named `y0`, `y1` and so on.
  TestGraph& gives(const std::vector<Wire>& wires);

  Inputs inputs;

 private:
  uint64_t seed_ = 0;
};

std::vector<Tensor> inputs_in_order(const TestGraph& test);

/// The graph as negotiation meets it, after all the passes.
Graph proposed(const GraphBuilder& builder, ModelOptions options = {});

/// Holds every candidate of every node, fused and not, and then the whole engine, to the portable kernels. It
/// does so on each target, and wants the same bits at 1, 2 and 5 threads, and under shuffled schedules.
/// `kernels` names those that the case is about, and each of them must have run.
void check_graph(const TestGraph& graph, const Texts& kernels = {}, double tolerance = 1e-5,
                 Precision precision = Precision::keep);

}  // namespace actorflow::test
