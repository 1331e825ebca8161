#include "harness/networks.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "engine/check.hpp"
#include "engine/ops/composer.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {
namespace {

Tensor classes(const Shape& shape, int64_t count, uint64_t seed) {
  const Tensor drawn(DType::int64, shape);
  for (uint64_t index = 0; int64_t& value : drawn.values<int64_t>())
    value = static_cast<int64_t>(mix_bits(1000 * seed + ++index) % count);
  return drawn;
}

class NetworkWriter : public Composer {
 public:
  NetworkWriter(TrainingModel& model, float dropout)
      : Composer(model.graph, "net"), model_(model), dropout_(dropout) {}

  Symbol weight(const std::string& name, const Shape& shape, double scale = 0.3) {
    model_.weights[name] = noise(shape, model_.weights.size(), scale);
    return symbol(add_parameter(graph(), name, DType::float32, shape));
  }

  Symbol dropout(Symbol x) {
    return dropout_ == 0
               ? x
               : op("Dropout", {x, scalar(dropout_, DType::float32), constant(Tensor::scalar(true))});
  }

  Symbol gemm(const std::string& name, Symbol x, int64_t outputs) {
    return op(
        "Gemm",
        {x, weight(name + ".weight", {outputs, x.dims().back().size()}), weight(name + ".bias", {outputs})},
        {{"transB", 1}});
  }

 private:
  TrainingModel& model_;
  float dropout_;
};

class TransformerWriter : public NetworkWriter {
 public:
  TransformerWriter(TrainingModel& model, const Transformer& form)
      : NetworkWriter(model, form.dropout), form_(form) {}

  void write() {
    const Symbol tokens =
        symbol(graph().add_input("tokens", {DType::int64, Dims{open_size(0), open_size(1)}}));
    const Symbol words = weight("words", {form_.vocabulary, width_});
    Symbol x = op("Gather", {words, tokens});
    for (int64_t layer = 0; layer < form_.layers; ++layer) {
      const std::string name = fmt::format("blocks.{}.", layer);
      x = x + dropout(linear(name + "output", attention(name, normalised(name + "first", x)), width_));
      x = x + dropout(mlp(name, normalised(name + "second", x)));
    }
    graph().add_output("logits", op("MatMul", {normalised("last", x), transposed(words, {1, 0})}).id);
  }

 private:
  static constexpr int64_t size = Transformer::head_size;

  Symbol transposed(Symbol x, Integers order) { return op("Transpose", {x}, {{"perm", std::move(order)}}); }
  Symbol normalised(const std::string& name, Symbol x) {
    return op("LayerNormalization", {x, weight(name, {width_}, 1)});
  }

  // As exporters do it, from the shape of a tensor that may itself be split.
  Symbol reshaped(Symbol x, Symbol like, int64_t kept, const Integers& rest) {
    const Symbol first = op("Slice", {op("Shape", {like}), integers({0}), integers({kept})});
    return op("Reshape", {x, op("Concat", {first, integers(rest)}, {{"axis", 0}})});
  }

  Symbol linear(const std::string& name, Symbol x, int64_t outputs) {
    const int64_t inputs = x.dims().back().size();
    if (form_.linear == Transformer::flattened_gemm)
      return reshaped(gemm(name, op("Reshape", {x, integers({-1, inputs})}), outputs), x, 2, {outputs});
    const Symbol matrix = form_.linear == Transformer::matmul
                              ? weight(name + ".weight", {inputs, outputs})
                              : transposed(weight(name + ".weight", {outputs, inputs}), {1, 0});
    return op("MatMul", {x, matrix}) + weight(name + ".bias", {outputs});
  }

  Symbol mlp(const std::string& name, Symbol x) {
    const Symbol wide = linear(name + "up", x, 2 * width_);
    const Symbol gate = form_.is_gated ? linear(name + "gate", x, 2 * width_) : wide;
    return linear(name + "down", wide * op("Sigmoid", {gate}), width_);
  }

  std::vector<Symbol> projections(const std::string& name, Symbol x) {
    if (form_.projection == Transformer::separate)
      return {linear(name + "q", x, width_), linear(name + "k", x, form_.key_heads * size),
              linear(name + "v", x, form_.key_heads * size)};
    const Symbol merged = linear(name + "qkv", x, 3 * width_);
    if (form_.projection == Transformer::merged_split)
      return op_with_outputs(3, "Split", {merged}, {{"axis", 2}, {"num_outputs", 3}});
    const auto part = [&](int64_t index) {
      if (form_.projection == Transformer::merged_reshape)
        return op(
            "Gather",
            {reshaped(merged, merged, 2, {3, width_}), scalar(static_cast<double>(index), DType::int64)},
            {{"axis", 2}});
      return op("Slice",
                {merged, integers({index * width_}), integers({(index + 1) * width_}), integers({-1})});
    };
    return {part(0), part(1), part(2)};
  }

  Symbol by_head(Symbol x) {
    const int64_t count = x.dims().back().size() / size;
    const Symbol heads = transposed(reshaped(x, x, 2, {count, size}), {0, 2, 1, 3});
    if (count == form_.heads) return heads;
    const Symbol copies = op(
        "Expand", {op("Unsqueeze", {heads, integers({2})}), integers({1, count, form_.heads / count, 1, 1})});
    return reshaped(copies, x, 1, {form_.heads, -1, size});
  }

  Symbol mixed(Symbol q, Symbol k, Symbol v) {
    const auto weights = [&](Symbol scores) { return dropout(op("Softmax", {scores * 0.5})); };
    if (form_.mixing == Transformer::einsum) {
      const Symbol scores = op("Einsum", {q, k}, {{"equation", "bhqd,bhkd->bhqk"}});
      return op("Einsum", {weights(scores), v}, {{"equation", "bhqk,bhkd->bhqd"}});
    }
    if (form_.mixing == Transformer::products)
      return op("MatMul", {weights(op("MatMul", {q, transposed(k, {0, 1, 3, 2})})), v});
    const auto flat = [&](Symbol x) {
      return op("Reshape",
                {x, op("Concat", {integers({-1}), op("Shape", {x}, {{"start", 2}})}, {{"axis", 0}})},
                {{"allowzero", 1}});
    };
    return reshape_like(
        op("MatMul", {weights(op("MatMul", {flat(q), transposed(flat(k), {0, 2, 1})})), flat(v)}), q);
  }

  Symbol attention(const std::string& name, Symbol x) {
    const auto qkv = projections(name, x);
    if (form_.mixing == Transformer::attention_operator)
      return op("Attention", qkv,
                {{"q_num_heads", form_.heads}, {"kv_num_heads", form_.key_heads}, {"is_causal", 1}});
    return reshaped(transposed(mixed(by_head(qkv[0]), by_head(qkv[1]), by_head(qkv[2])), {0, 2, 1, 3}), x, 2,
                    {width_});
  }

  const Transformer& form_;
  int64_t width_ = form_.heads * size;
};

}  // namespace

TrainingModel Transformer::model() const {
  TrainingModel result;
  TransformerWriter(result, *this).write();
  return result;
}

Batch Transformer::batch(int64_t samples, int64_t length, uint64_t seed) const {
  const Tensor labels = classes({samples, length}, vocabulary, 2 * seed);
  labels.data<int64_t>()[1] = TrainOptions().ignore_label;
  return {{"tokens", classes({samples, length}, vocabulary, 2 * seed + 1)}, {"labels", labels}};
}

TrainingModel Mlp::model() const {
  TrainingModel result;
  NetworkWriter writer(result, dropout);
  Symbol x = writer.symbol(result.graph.add_input("x", {DType::float32, Dims{open_size(0), widths[0]}}));
  for (size_t layer = 0; layer + 1 < widths.size(); ++layer)
    x = writer.gemm(std::to_string(layer), layer == 0 ? x : writer.dropout(writer.op("Tanh", {x})),
                    widths[layer + 1]);
  result.graph.add_output("logits", x.id);
  return result;
}

Batch Mlp::batch(int64_t samples, uint64_t seed) const {
  return {{"x", noise({samples, widths[0]}, 100 + seed)},
          {"labels", classes({samples}, widths.back(), seed)}};
}

NamedTensors fresh_weights(const Graph& graph) {
  NamedTensors weights;
  for (NodeId id : parameter_nodes(graph)) {
    const Node& node = graph.node(id);
    const Tensor weight = weights[node.name] = noise(ParameterInfo(node).shape, id, 0.02);
    for (float& value : weight.values<float>()) value += node.name.ends_with(".scale") ? 1 : 0;
  }
  return weights;
}

// SGD, since Adam would turn the rounding noise of a gradient that is truly zero into whole steps.
TrainOptions brisk(const ParallelLayout& layout) {
  return {.optimizer = Optimizer::sgd,
          .learning_rate = 0.3,
          .momentum = 0.9,
          .clip_norm = 0.5,
          .layout = layout,
          .timeout_seconds = 60,
          .checks_replicas = true};
}

std::unique_ptr<Job> job_for(const TrainingModel& model, const TrainOptions& options,
                             const TrainingState* start) {
  return std::make_unique<Job>(Runtime::create(2, {}), model.graph,
                               start != nullptr ? *start : TrainingState{model.weights},
                               PlanOptions{{}, std::make_shared<const TrainOptions>(options)});
}

LayoutCheck::LayoutCheck(TrainingModel model, std::vector<std::vector<Batch>> steps, TrainOptions options)
    : model_(std::move(model)), steps_(std::move(steps)), options_(std::move(options)) {
  const auto job = job_for(model_, options_);
  for (const auto& step : steps_) reports_.push_back(job->step(step));
  state_ = job->state();
}

std::unique_ptr<Job> LayoutCheck::operator()(const ParallelLayout& layout) const {
  constexpr double tolerance = 1e-4;
  INFO(format_as(layout));
  TrainOptions options = options_;
  options.layout = layout;
  auto job = job_for(model_, options);
  for (size_t step = 0; step < steps_.size(); ++step) {
    const StepReport report = job->step(steps_[step]), &expected = reports_[step];
    CHECK(std::abs(report.loss - expected.loss) < tolerance);
    CHECK(std::abs(report.gradient_norm.value_or(1) / expected.gradient_norm.value_or(1) - 1) < tolerance);
  }
  const TrainingState state = job->state();
  REQUIRE(state.tensors.size() == state_.tensors.size());
  for (const auto& [name, expected] : state_.tensors) {
    INFO(name);
    check_close(state.tensors.at(name), expected, tolerance);
  }
  return job;
}

}  // namespace actorflow::test
