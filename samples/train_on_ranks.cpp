// Fits a line on 4 ranks. Under `mpirun -n 4`, each process is one of them, and the digest is the same.
#include <actorflow/actorflow.hpp>
#include <iostream>

int main() {
  using namespace actorflow;

  GraphBuilder graph;
  const Wire slope = graph.constant(Tensor::zeros(DType::float32, {1, 1}), "slope");
  const Wire offset = graph.constant(Tensor::zeros(DType::float32, {1}), "offset");
  graph.output("y", graph.op("Gemm", {graph.input("x", DType::float32, {any_size, 1}), slope, offset}));

  std::vector<float> xs, ys;
  for (int i = -50; i < 50; ++i) {
    xs.push_back(static_cast<float>(i) / 25);
    ys.push_back(3 * xs.back() + 1);
  }
  const Dataset data({{"x", Tensor::list(xs)}, {"labels", Tensor::list(ys)}});

  Trainer trainer(
      Engine(), graph,
      {{.loss = Loss::mse, .optimizer = Optimizer::sgd, .learning_rate = 0.1, .layout = {.ranks = 4}}});
  trainer.fit(data, {.batch = 16}, {.epochs = 10});

  const NamedTensors weights = trainer.weights();
  if (process_rank() == 0) {
    std::cout << "y = " << *weights.at("slope").data<float>() << " x + "
              << *weights.at("offset").data<float>() << ", digest " << trainer.weights_digest() << '\n';
  }
  return trainer.evaluate(data).loss < 1e-6 ? 0 : 1;
}
