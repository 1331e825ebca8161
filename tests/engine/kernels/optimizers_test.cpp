#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "engine/kernels/selection.hpp"
#include "engine/mesh/rank.hpp"
#include "engine/ops/inference.hpp"
#include "engine/tensor/cast.hpp"
#include "harness/graphs.hpp"

namespace actorflow::test {
namespace {

constexpr double rate = 0.1, decay = 0.02, momentum = 0.8;
constexpr float factor = 0.5F;

// Fires an optimiser node once. `tensors` are the parameter, the gradient and the moments.
Tensor update(const std::string& op, std::vector<Tensor> tensors, int64_t updates, float scale = factor,
              Rank* rank = nullptr) {
  tensors.insert(tensors.begin() + 2, {Tensor::scalar(scale), Tensor::scalar(rate), Tensor::scalar(updates)});
  Node node{op,
            op,
            std::vector<ValueId>(tensors.size()),
            {0},
            {{"weight_decay", decay},
             {"momentum", momentum},
             {"pieces", rank == nullptr ? 1 : rank->layout.ranks}}};
  std::vector<Facts> facts(tensors.size());
  std::vector<const Facts*> known(tensors.size());
  std::vector<const Tensor*> inputs(tensors.size());
  for (size_t port = 0; port < tensors.size(); ++port) {
    known[port] = &(facts[port] = {tensors[port].dtype(), to_dims(tensors[port].shape())});
    inputs[port] = &tensors[port];
  }
  const Site site = infer_shapes(node, known);
  const ModelOptions options{.precision = Precision::fp16};
  const Candidates candidates = query_kernels(site, {options});
  REQUIRE(candidates.usable.size() == 1);
  REQUIRE(candidates.usable[0].inputs[0].dtype == tensors[0].dtype());
  Tensor result;
  candidates.usable[0].prepare(site)(site)(Call(node, inputs, std::array{&result}, {.rank = rank}));
  return result;
}

// PyTorch's formulas, for one element.
struct Reference {
  double weight, mean = 0, square = 0;

  void sgd(double gradient) { weight -= rate * (mean = momentum * mean + gradient + decay * weight); }
  void adamw(double gradient, int step) {
    mean = 0.9 * mean + 0.1 * gradient;
    square = 0.999 * square + 0.001 * gradient * gradient;
    weight = weight * (1 - rate * decay) - rate * mean / (1 - std::pow(0.9, step)) /
                                               (std::sqrt(square / (1 - std::pow(0.999, step))) + 1e-8);
  }
};

std::vector<Tensor> with_moments(const std::string& op, const Tensor& parameter, const Tensor& gradient) {
  std::vector tensors{parameter, gradient};
  while (tensors.size() < (op == "SGD" ? 3 : 4))
    tensors.push_back(Tensor::zeros(gradient.dtype(), gradient.shape()));
  return tensors;
}

}  // namespace

TEST_CASE("the optimisers follow PyTorch's formulas", "[kernels]") {
  const std::string op = GENERATE("SGD", "AdamW");
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const Shape shape{3, 1501};
  auto tensors = with_moments(op, cast(noise(shape), dtype), Tensor(dtype, shape));
  std::vector<Reference> references;
  for (double weight : to_reals(tensors[0])) references.push_back({weight});
  Reals expected(references.size());
  for (int step = 0; step < 3; ++step) {
    const Reals gradients = to_reals(tensors[1] = cast(noise(shape, step + 1), dtype));
    CHECK(update(op, tensors, step).bytes() == tensors[0].bytes());
    update(op, tensors, step + 1, NAN);
    for (size_t i = 0; i < references.size(); ++i) {
      if (op == "SGD") {
        references[i].sgd(factor * gradients[i]);
      } else {
        references[i].adamw(factor * gradients[i], step + 1);
      }
      expected[i] = references[i].weight;
    }
  }
  check_close(tensors[0], cast(Tensor::of(shape, expected), dtype), dtype == DType::float32 ? 1e-6 : 1e-13);
}

TEST_CASE("an update in pieces has the bits of a whole one", "[kernels]") {
  const std::string op = GENERATE("SGD", "AdamW");
  const int64_t count = GENERATE(5, 103);
  constexpr int pieces = 4;
  const int64_t length = divide_up(count, pieces);
  const Tensor gradient = noise({count}, 1), whole = noise({count}), sharded = whole.clone();
  update(op, with_moments(op, whole, gradient), 0);
  const auto piece_of = [&](const Tensor& tensor, int index) {
    std::vector<float> values(length);
    for (int64_t i = 0; i < length && index * length + i < count; ++i)
      values[i] = tensor.data<float>()[index * length + i];
    return Tensor::list(values);
  };
  for (int index = 0; index < pieces; ++index) {
    Rank rank({.ranks = pieces}, index);
    CHECK(identical(update(op, with_moments(op, sharded, piece_of(gradient, index)), 0, factor, &rank),
                    piece_of(whole, index)));
  }
  CHECK(identical(sharded, whole));
}

TEST_CASE("the sum of squares matches the portable kernel", "[kernels]") {
  TestGraph g;
  check_graph(g.gives({g.op("SumOfSquares", {g.random({33, 17, 5, 41})}),
                       g.op("SumOfSquares", {g.fed(floats({2}, {3e30F, 1}))})}),
              {"squares.blocks"}, 1e-12);
}

}  // namespace actorflow::test
