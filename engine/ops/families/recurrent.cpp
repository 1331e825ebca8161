// RNN, GRU and LSTM.
#include "engine/check.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/gate_activation.hpp"
#include "engine/ops/recurrence.hpp"
#include "engine/ops/recurrent_formula.hpp"
#include "engine/ops/required_dims.hpp"
#include "engine/ops/subgraph_gradients.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow::recurrent {
namespace {

enum Output : uint8_t { all_hidden, last_hidden, last_cell };
enum class Direction : uint8_t { forward, reverse, both };

// The value is the number of gates.
enum class Cell : uint8_t { simple = 1, gru = 3, lstm = 4 };

// The sizes and settings of a node.
struct Layer {
  explicit Layer(const Operands& node)
      : cell(node.node().op == "LSTM"  ? Cell::lstm
             : node.node().op == "GRU" ? Cell::gru
                                       : Cell::simple),
        direction(static_cast<Direction>(
            node.attributes().choice("direction", {"forward", "reverse", "bidirectional"}))),
        directions(direction == Direction::both ? 2 : 1),
        batch_first(node.attributes().flag("layout")),
        clip(node.attributes().real("clip", INFINITY)),
        activations(GateActivation::read(node,
                                         cell == Cell::simple ? Texts{"Tanh"}
                                         : cell == Cell::gru  ? Texts{"Sigmoid", "Tanh"}
                                                              : Texts{"Sigmoid", "Tanh", "Tanh"},
                                         directions)) {
    check(node.rank(sequence) == 3 && node.rank(recurrence) == 3, "inputs 0 and 2 must have three axes");
    check(clip > 0, "clip must be positive, not {}", clip);
    const Dims input = node.dims(sequence);
    steps = input[batch_first ? 1 : 0];
    batch = input[batch_first ? 0 : 1];
    features = input[2];
    hidden = node.attributes().has("hidden_size") ? node.attributes().integer("hidden_size")
                                                  : node.dims(recurrence)[2];
  }

  Dim gate_width() const { return hidden * static_cast<int64_t>(cell); }
  Dims state_dims() const {
    return batch_first ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden};
  }
  Dims output_dims() const {
    return batch_first ? Dims{batch, steps, directions, hidden} : Dims{steps, directions, batch, hidden};
  }

  Cell cell;
  Direction direction;
  int64_t directions;
  bool batch_first;
  double clip;
  std::vector<GateActivation> activations;
  Dim steps, batch, features, hidden;
};

void recurrent_types(Site& site) {
  site.require_same_dtype({sequence, weights, recurrence, biases, first_hidden, first_cell, peepholes});
  check(!site.has_input(lengths) || site.dtype(lengths) == DType::int32, "sequence_lens must be int32");
}

void recurrent_shapes(Site& site, const Layer& layer) {
  site.set_dims(all_hidden, layer.output_dims());
  site.set_dims(last_hidden, layer.state_dims());
  site.set_dims(last_cell, layer.state_dims());
  require_dims(site, weights, {layer.directions, layer.gate_width(), layer.features});
  require_dims(site, recurrence, {layer.directions, layer.gate_width(), layer.hidden});
  require_dims(site, biases, {layer.directions, layer.gate_width() * 2});
  require_dims(site, lengths, {layer.batch});
  require_dims(site, first_hidden, layer.state_dims());
  require_dims(site, first_cell, layer.state_dims());
  require_dims(site, peepholes, {layer.directions, layer.hidden * 3});
}

// One direction's walk through the sequence.
template <class T>
class Pass {
 public:
  Pass(const Call& call, const Layer& layer, const Integers& lengths, int64_t index, const Means* means)
      : call_(call),
        means_(means),
        layer_(layer),
        lengths_(lengths),
        index_(index),
        steps_(layer.steps.size()),
        batch_(layer.batch.size()),
        size_(layer.hidden.size()),
        width_(layer.gate_width().size()),
        activations_(&layer.activations[index * (layer.cell == Cell::lstm  ? 3
                                                 : layer.cell == Cell::gru ? 2
                                                                           : 1)]),
        resets_last_(layer.cell == Cell::gru && call.attributes().flag("linear_before_reset")),
        couples_gates_(call.attributes().flag("input_forget")),
        projections_(dtype_of<T>(), {steps_, batch_, width_}),
        hidden_(first_state(first_hidden)),
        cell_(first_state(first_cell)),
        scratch_(batch_ * size_) {}

  void run() {
    project_inputs();
    const bool is_reverse = layer_.direction == Direction::reverse || index_ == 1;
    const int64_t longest = std::ranges::max(lengths_);
    for (int64_t done = 0; done < longest; ++done) {
      step_ = is_reverse ? longest - 1 - done : done;
      gates_ = {projections_.data<T>() + step_ * width_ * (layer_.batch_first ? 1 : batch_),
                width_ * (layer_.batch_first ? steps_ : 1)};
      layer_.cell == Cell::lstm ? step_lstm() : layer_.cell == Cell::gru ? step_gru() : step_simple();
      if (call_.has_output(all_hidden)) record_step();
    }
    record_state(last_hidden, hidden_);
    record_state(last_cell, cell_);
  }

 private:
  // This direction's part of an input, or null where that is left out.
  const T* share_of(size_t port) const {
    if (!call_.has_input(port)) return nullptr;
    return call_.input(port).template data<T>() + call_.input(port).count() / layer_.directions * index_;
  }

  int64_t state_offset(int64_t sample) const {
    return (layer_.batch_first ? sample * layer_.directions + index_ : index_ * batch_ + sample) * size_;
  }

  std::vector<T> first_state(size_t port) const {
    std::vector<T> state(batch_ * size_);
    for (int64_t sample = 0; call_.has_input(port) && sample < batch_; ++sample)
      std::copy_n(call_.input(port).template data<T>() + state_offset(sample), size_, &state[sample * size_]);
    return state;
  }

  // Every step at once, with all the biases that no gate scales.
  void project_inputs() const {
    const int64_t rows = steps_ * batch_, features = layer_.features.size();
    std::vector<T> bias(width_);
    if (const T* given = share_of(biases)) {
      const int64_t unscaled = resets_last_ ? 2 * size_ : width_;
      for (int64_t i = 0; i < width_; ++i) bias[i] = given[i] + (i < unscaled ? given[width_ + i] : 0);
    }
    const Matrix<T> result{projections_.data<T>(), width_};
    for (int64_t row = 0; row < rows; ++row) std::ranges::copy(bias, &result(row, 0));
    add_gates({weights,
               index_,
               0,
               static_cast<int64_t>(layer_.cell),
               rows,
               {call_.input(sequence).template data<T>(), features},
               result});
  }

  // Adds `state` times the recurrence weights of `count` gates from `first`.
  void add_recurrence(Matrix<T> sums, const std::vector<T>& state, int64_t first, int64_t count) const {
    add_gates({recurrence, index_, first, count, batch_, {state.data(), size_}, sums});
  }

  void add_gates(const GateMatmul<T>& product) const {
    if constexpr (std::is_same_v<T, float>) {
      if (means_ != nullptr) return means_->multiply(product);
    }
    const int64_t depth = product.factors.row_stride;
    const Matrix<const T> gates{share_of(product.port) + product.first_gate * size_ * depth, 1, depth};
    multiply<T>({product.rows, product.gates * size_, depth, product.factors, gates, product.sums, true});
  }

  void apply(size_t function, T* values, int64_t count) const {
    if constexpr (std::is_same_v<T, float>) {
      if (means_ != nullptr && means_->activate(activations_[function].name(), values, count)) return;
    }
    activations_[function].apply(values, count);
  }

  void activate(size_t function, T* values, int64_t count) const {
    if (const auto limit = static_cast<T>(layer_.clip); std::isfinite(limit))
      vector_loop(count, [=](int64_t i) { values[i] = std::clamp(values[i], -limit, limit); });
    apply(function, values, count);
  }

  // Calls `update(gates, hidden, cell, scratch)` for each sample whose sequence includes this step.
  template <class Update>
  void for_each_sample(const Update& update) {
    parallel_for(batch_, 2.0 * width_, [&](int64_t begin, int64_t end) {
      for (int64_t sample = begin, at = begin * size_; sample < end; ++sample, at += size_) {
        if (step_ < lengths_[sample]) update(&gates_(sample, 0), &hidden_[at], &cell_[at], &scratch_[at]);
      }
    });
  }

  void step_simple() {
    add_recurrence(gates_, hidden_, 0, 1);
    for_each_sample([this](T* gate, T* hidden, T*, T*) {
      activate(0, gate, size_);
      std::copy_n(gate, size_, hidden);
    });
  }

  // The gates are update, reset and candidate.
  void step_gru() {
    const int64_t n = size_;
    add_recurrence(gates_, hidden_, 0, 2);
    for_each_sample([&](T* gates, const T* hidden, T*, T* scratch) {
      activate(0, gates, 2 * n);
      if (!resets_last_) return vector_loop(n, [=](int64_t i) { scratch[i] = gates[n + i] * hidden[i]; });
      const T* bias = share_of(biases);
      if (bias == nullptr) {
        std::fill_n(scratch, n, 0);
      } else {
        std::copy_n(bias + 5 * n, n, scratch);
      }
    });
    if (resets_last_) {
      add_recurrence({scratch_.data(), n}, hidden_, 2, 1);
    } else {
      add_recurrence(gates_.from(0, 2 * n), scratch_, 2, 1);
    }
    for_each_sample([&](T* gates, T* hidden, T*, const T* scratch) {
      T* candidate = gates + 2 * n;
      if (resets_last_) add_products(candidate, gates + n, scratch);
      activate(1, candidate, n);
      vector_loop(n, [=](int64_t i) { hidden[i] = (1 - gates[i]) * candidate[i] + gates[i] * hidden[i]; });
    });
  }

  void step_lstm() {
    const int64_t n = size_;
    const T* peeks = share_of(peepholes);
    add_recurrence(gates_, hidden_, 0, 4);
    for_each_sample([&](T* gates, T* hidden, T* cell, T*) {
      T *input = gates, *output = gates + n, *forget = gates + 2 * n, *candidate = gates + 3 * n;
      const auto open = [&](T* gate) {
        if (peeks != nullptr) add_products(gate, peeks + (gate - gates), cell);
        activate(0, gate, n);
      };
      open(input);
      if (couples_gates_) {
        vector_loop(n, [=](int64_t i) { forget[i] = 1 - input[i]; });
      } else {
        open(forget);
      }
      activate(1, candidate, n);
      vector_loop(n, [=](int64_t i) { hidden[i] = cell[i] = forget[i] * cell[i] + input[i] * candidate[i]; });
      open(output);
      apply(2, hidden, n);
      vector_loop(n, [=](int64_t i) { hidden[i] *= output[i]; });
    });
  }

  void add_products(T* sums, const T* a, const T* b) const {
    vector_loop(size_, [=](int64_t i) { sums[i] += a[i] * b[i]; });
  }

  void record_step() const {
    for (int64_t sample = 0; sample < batch_; ++sample) {
      const int64_t row = layer_.batch_first ? (sample * steps_ + step_) * layer_.directions + index_
                                             : (step_ * layer_.directions + index_) * batch_ + sample;
      if (step_ < lengths_[sample])
        std::copy_n(&hidden_[sample * size_], size_, call_.output().template data<T>() + row * size_);
    }
  }

  void record_state(size_t port, const std::vector<T>& state) const {
    for (int64_t sample = 0; call_.has_output(port) && sample < batch_; ++sample) {
      if (lengths_[sample] > 0)
        std::copy_n(&state[sample * size_], size_,
                    call_.output(port).template data<T>() + state_offset(sample));
    }
  }

  const Call& call_;
  const Means* means_;
  const Layer& layer_;
  const Integers& lengths_;
  int64_t index_, steps_, batch_, size_, width_;
  const GateActivation* activations_;
  bool resets_last_, couples_gates_;
  Tensor projections_;
  std::vector<T> hidden_, cell_, scratch_;
  int64_t step_ = 0;
  Matrix<T> gates_{};
};

double work_of(const Layer& layer) {
  const Dim products = layer.steps * layer.batch * layer.gate_width() * (layer.features + layer.hidden);
  return 2.0 * static_cast<double>((products * layer.directions).size());
}

Operator layer_operator(std::string name, bool has_cell_state) {
  return {.name = std::move(name),
          .inputs = {3, has_cell_state ? 8U : 6U},
          .outputs = {0, has_cell_state ? 3U : 2U},
          .traits = {Trait::recurrent},
          .types = recurrent_types,
          .shapes = [](Site& site) { recurrent_shapes(site, Layer(site)); },
          .compute = [](const Call& call) { run_layer(call); },
          .work = [](const Site& site) { return work_of(Layer(site)); },
          .gradient = [](Backward& b) { formula_gradient(b, formula(b.site())); }};
}

const OperatorFamily family{
    "Recurrent layers",
    {layer_operator("RNN", false), layer_operator("GRU", false), layer_operator("LSTM", true)}};

}  // namespace

void run_layer(const Call& call, const Means* means) {
  const Layer layer(call);
  const int64_t steps = layer.steps.size();
  const Integers sizes =
      call.has_input(lengths) ? call.integers(lengths) : Integers(layer.batch.size(), steps);
  for (int64_t size : sizes)
    check(size >= 0 && size <= steps, "sequence length {} is not within {} steps", size, steps);
  // What lies past the end of a sequence is zero, and so is the last state of an empty one.
  for (const Tensor* output : call.outputs()) {
    if (output != nullptr) output->fill_with_zeros();
  }
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
    parallel_for(layer.directions, 0.02 * work_of(layer), [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) Pass<T>(call, layer, sizes, index, means).run();
    });
  });
}

}  // namespace actorflow::recurrent
