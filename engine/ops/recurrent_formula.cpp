#include "engine/ops/recurrent_formula.hpp"

#include <algorithm>
#include <array>

#include "engine/check.hpp"
#include "engine/ops/composer.hpp"
#include "engine/ops/recurrence.hpp"

namespace actorflow::recurrent {
namespace {

// `count` gates from `first`, along the last axis.
Symbol gates_of(Symbol x, int64_t first, int64_t count, int64_t size) {
  Composer& c = *x.composer;
  return c.op("Slice",
              {x, c.integers({first * size}), c.integers({(first + count) * size}), c.integers({-1})});
}

// One direction's step, as the body of a Scan.
class StepFormula {
 public:
  StepFormula(const Site& site, Texts activations, int64_t size)
      : site_(site), activations_(std::move(activations)), size_(size) {}

  /// Each takes a tensor of the outer graph. The state comes first, and then the sequences.
  Symbol take(Symbol outer) { return take(outer, outer.dims()); }
  Symbol take_each(Symbol outer) {
    ++sequences_;
    return take(outer, Dims(outer.dims().begin() + 1, outer.dims().end()));
  }
  Symbol capture(Symbol outer) {
    captures_ += outer ? 1 : 0;
    return outer ? take(outer) : Symbol{};
  }

  Symbol simple(Symbol hidden, Symbol given, Symbol weights) {
    return gate(0, given + composer_.op("MatMul", {hidden, weights}));
  }

  // `weights` are those of the first two gates, and then the candidate's.
  Symbol gru(Symbol hidden, Symbol given, const std::array<Symbol, 2>& weights, Symbol inner_bias) {
    const Symbol both = gate(0, gates_of(given, 0, 2, size_) + composer_.op("MatMul", {hidden, weights[0]}));
    const Symbol update = gates_of(both, 0, 1, size_), reset = gates_of(both, 1, 1, size_);
    const bool resets_last = site_.attributes().flag("linear_before_reset");
    Symbol memory = composer_.op("MatMul", {resets_last ? hidden : reset * hidden, weights[1]});
    if (inner_bias) memory = memory + inner_bias;
    return (1 - update) * gate(1, gates_of(given, 2, 1, size_) + (resets_last ? reset * memory : memory)) +
           update * hidden;
  }

  std::vector<Symbol> lstm(Symbol hidden, Symbol cell, Symbol given, Symbol weights, Symbol peeks) {
    const Symbol sums = given + composer_.op("MatMul", {hidden, weights});
    const auto open = [&](int64_t index, Symbol seen) {
      const Symbol own = gates_of(sums, index, 1, size_);
      return gate(0, peeks ? own + gates_of(peeks, index, 1, size_) * seen : own);
    };
    const Symbol input = open(0, cell),
                 forget = site_.attributes().flag("input_forget") ? 1 - input : open(2, cell);
    const Symbol next = forget * cell + input * gate(1, gates_of(sums, 3, 1, size_));
    return {open(1, next) * composer_.op(activations_[2], {next}), next};
  }

  /// Adds the Scan to the outer graph, and returns its last state and then its hidden state at each step.
  std::vector<Symbol> scan(const std::vector<Symbol>& outputs, bool is_reverse) {
    for (size_t port = 0; port < outputs.size(); ++port)
      graph_.add_output(fmt::format("output_{}", port), outputs[port].id);
    Attributes attributes{{"num_scan_inputs", sequences_},
                          {"captures", captures_},
                          {"scan_input_directions", Integers(sequences_, is_reverse ? 1 : 0)},
                          {"scan_output_directions", Integers{is_reverse ? 1 : 0}}};
    attributes.set("body", std::make_shared<const Graph>(graph_));
    return taken_[0].composer->op_with_outputs(outputs.size(), "Scan", taken_, std::move(attributes));
  }

 private:
  Symbol take(Symbol outer, Dims dims) {
    taken_.push_back(outer);
    return composer_.symbol(graph_.add_input("input", {outer.dtype(), std::move(dims)}));
  }

  Symbol gate(size_t function, Symbol x) {
    if (const double limit = site_.attributes().real("clip", 0); limit > 0)
      x = composer_.op("Clip", {x, composer_.scalar(-limit, x.dtype()), composer_.scalar(limit, x.dtype())});
    return composer_.op(activations_[function], {x});
  }

  const Site& site_;
  Texts activations_;
  int64_t size_, sequences_ = 0, captures_ = 0;
  Graph graph_;
  Composer composer_{graph_, "step"};
  std::vector<Symbol> taken_;
};

class LayerFormula {
 public:
  explicit LayerFormula(const Site& site)
      : site_(site),
        op_(site.node().op),
        is_batch_first_(site.attributes().flag("layout")),
        directions_(site.dims(recurrence)[0].size()),
        size_(site.dims(recurrence)[2].size()) {
    check<Unsupported>(all_fixed(site.dims(recurrence)), "its gradient needs weights of a fixed shape");
    for (size_t port = 0; port < site.input_count(); ++port) {
      if (site.has_input(port))
        inputs_.at(port) = composer_.symbol(graph.add_input("input", {site.dtype(port), site.dims(port)}));
    }
    for (const Input port : {sequence, first_hidden, first_cell}) {
      if (inputs_[port] && is_batch_first_) inputs_[port] = transposed(inputs_[port], {1, 0, 2});
    }

    std::vector<std::vector<Symbol>> parts(site.output_count());
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const std::vector<Symbol> results = walk(direction);
      for (size_t port = 0; port < parts.size(); ++port)
        parts[port].push_back(
            composer_.op("Unsqueeze", {results[port], composer_.integers({port == 0 ? 1 : 0})}));
    }
    for (size_t port = 0; port < parts.size(); ++port) {
      Symbol whole = composer_.op("Concat", parts[port], {{"axis", port == 0 ? 1 : 0}});
      if (is_batch_first_) whole = transposed(whole, port == 0 ? Integers{2, 0, 1, 3} : Integers{1, 0, 2});
      graph.add_output(fmt::format("output_{}", port), whole.id);
    }
  }

  Graph graph;

 private:
  Symbol transposed(Symbol x, Integers order = {1, 0}) {
    return composer_.op("Transpose", {x}, {{"perm", std::move(order)}});
  }

  Texts activations(int64_t direction) const {
    Texts names = op_ == "RNN"   ? Texts{"Tanh"}
                  : op_ == "GRU" ? Texts{"Sigmoid", "Tanh"}
                                 : Texts{"Sigmoid", "Tanh", "Tanh"};
    if (site_.attributes().has("activations")) {
      const Texts all = site_.attributes().texts("activations");
      std::copy_n(all.begin() + direction * std::ssize(names), names.size(), names.begin());
    }
    for (const std::string& name : names) {
      check<Unsupported>(std::ranges::count(std::to_array<std::string_view>(
                                                {"Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"}),
                                            name) != 0,
                         "it has no gradient with the activation {}", name);
    }
    return names;
  }

  // One direction's outputs, in the order of the node's.
  std::vector<Symbol> walk(int64_t direction) {
    const auto own = [&](Input port) {
      return inputs_[port]
                 ? composer_.op("Gather", {inputs_[port],
                                           composer_.scalar(static_cast<double>(direction), DType::int64)})
                 : Symbol{};
    };
    const Symbol x = inputs_[sequence], zero = composer_.scalar(0, x.dtype()),
                 memory = transposed(own(recurrence));
    Symbol given = composer_.op("MatMul", {x, transposed(own(weights))}), inner_bias;
    if (const Symbol bias = own(biases)) {
      const int64_t gates = site_.dims(recurrence)[1].size() / size_;
      // A GRU's reset gate may scale the last of the recurrence's biases.
      const int64_t outer = op_ == "GRU" ? 2 : gates;
      if (op_ == "GRU") inner_bias = gates_of(bias, 5, 1, size_);
      given = given + (gates_of(bias, 0, gates, size_) +
                       composer_.op("Pad", {gates_of(bias, gates, outer, size_),
                                            composer_.integers({0, (gates - outer) * size_})}));
    }

    StepFormula step(site_, activations(direction), size_);
    std::vector<Symbol> state;
    const Symbol state_shape = composer_.op(
        "Concat", {composer_.op("Shape", {x}, {{"start", 1}, {"end", 2}}), composer_.integers({size_})},
        {{"axis", 0}});
    for (const Input port : op_ == "LSTM" ? std::vector{first_hidden, first_cell} : std::vector{first_hidden})
      state.push_back(step.take(inputs_[port] ? own(port) : composer_.op("Expand", {zero, state_shape})));
    given = step.take_each(given);
    Symbol ends, is_active;
    if (inputs_[lengths]) {
      ends = composer_.op("Unsqueeze",
                          {composer_.cast(inputs_[lengths], DType::int64), composer_.integers({1})});
      const Symbol steps =
          composer_.op("Range", {composer_.scalar(0, DType::int64),
                                 composer_.op("Squeeze", {composer_.op("Shape", {x}, {{"end", 1}})}),
                                 composer_.scalar(1, DType::int64)});
      is_active = step.take_each(
          composer_.op("Less", {composer_.op("Unsqueeze", {steps, composer_.integers({1, 2})}), ends}));
    }

    std::vector<Symbol> next;
    if (op_ == "GRU") {
      const std::array parts{step.capture(gates_of(memory, 0, 2, size_)),
                             step.capture(gates_of(memory, 2, 1, size_))};
      next = {step.gru(state[0], given, parts, step.capture(inner_bias))};
    } else if (const Symbol whole = step.capture(memory); op_ == "RNN") {
      next = {step.simple(state[0], given, whole)};
    } else {
      next = step.lstm(state[0], state[1], given, whole, step.capture(own(peepholes)));
    }
    next.push_back(next[0]);
    // Past the end of a sequence the state stays as it is, and the output is zero.
    for (size_t index = 0; is_active && index < next.size(); ++index) {
      Composer& inner = *is_active.composer;
      next[index] = inner.op("Where", {is_active, next[index],
                                       index < state.size() ? state[index] : inner.scalar(0, x.dtype())});
    }
    std::vector<Symbol> results =
        step.scan(next, direction == 1 || site_.attributes().text("direction", "forward") == "reverse");
    for (size_t index = 0; ends && index < state.size(); ++index)
      results[index] = composer_.op("Where", {composer_.cast(ends, DType::boolean), results[index], zero});
    std::ranges::rotate(results, results.end() - 1);
    return results;
  }

  const Site& site_;
  const std::string& op_;
  bool is_batch_first_;
  int64_t directions_, size_;
  Composer composer_{graph, "layer"};
  /// By port, and with the steps or the directions on axis 0.
  std::array<Symbol, peepholes + 1> inputs_;
};

}  // namespace

Graph formula(const Site& site) { return LayerFormula(site).graph; }

}  // namespace actorflow::recurrent
