#include "engine/ops/subgraph_gradients.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/differentiate.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

using Values = std::vector<ValueId>;

// Copies a graph's nodes into another, and returns what its outputs have become. With `forward`, they join
// the backward pass of that node.
Values splice(Graph& graph, const Graph& part, std::span<const ValueId> inputs,
              const std::string& forward = {}) {
  const std::string prefix = forward.empty() ? "" : fmt::format("Gradients/{}/", forward);
  std::map<ValueId, ValueId> copies{{absent, absent}};
  for (size_t port = 0; port < inputs.size(); ++port) copies[part.inputs()[port]] = inputs[port];
  const auto copy_all = [&](Values values) {
    for (ValueId& id : values) {
      if (!copies.contains(id))
        copies[id] = graph.add_value(prefix + part.value(id).name, part.value(id).facts);
      id = copies[id];
    }
    return values;
  };
  for (NodeId id : part.order()) {
    if (id == part.input_node() || id == part.output_node()) continue;
    Node node = part.node(id);
    node.name = prefix + node.name;
    node.inputs = copy_all(node.inputs);
    node.outputs = copy_all(node.outputs);
    node.after.clear();
    if (!forward.empty()) node.forward = forward;
    graph.add_node(std::move(node));
  }
  return copy_all(Values(part.outputs().begin(), part.outputs().end()));
}

ValueId input_like(Graph& graph, const Graph& other, ValueId id) {
  return graph.add_input(other.value(id).name, other.value(id).facts);
}

// An input with the dtype and the sizes of a value, and none of its elements.
ValueId gradient_input(Graph& graph, const Graph& other, ValueId id) {
  return graph.add_input("Gradients/" + other.value(id).name,
                         {other.value(id).facts.dtype, other.value(id).facts.dims});
}

Symbol zeros_like(Symbol x) {
  return x.composer->op("Expand", {x.composer->scalar(0, x.dtype()), x.composer->shape_of(x)});
}

bool is_differentiable(const Facts& facts) { return (dtypes::floats | dtypes::halves).contains(facts.dtype); }

// Adds a part and its backward pass to a graph. `gradients` are by the part's output, and may be `absent`.
// Returns the gradient of each source, which is zeros where nothing depends on it.
Values pull_back(Graph& graph, const Graph& part, const Values& inputs, const Values& gradients,
                 const Values& sources) {
  const Values outputs = splice(graph, part, inputs);
  std::vector<Seed> seeds;
  for (size_t port = 0; port < gradients.size(); ++port) {
    if (gradients[port] != absent && graph.producer(outputs[port]) != nullptr)
      seeds.push_back({outputs[port], gradients[port]});
  }
  Values results = differentiate(graph, seeds, sources);
  Composer composer(graph, "Gradients");
  for (size_t index = 0; index < results.size(); ++index) {
    if (results[index] == absent) results[index] = zeros_like(composer.symbol(sources[index])).id;
  }
  return results;
}

Subgraph giving(Graph graph, const Values& outputs) {
  for (size_t port = 0; port < outputs.size(); ++port)
    graph.add_output(fmt::format("output_{}", port), outputs[port]);
  return std::make_shared<const Graph>(std::move(graph));
}

// From a part's inputs, which stand for the node's at `ports`, and the gradients that the node has, to those
// that it wants.
Subgraph gradient_graph(const Backward& b, const Graph& part, const std::vector<size_t>& ports) {
  Graph graph;
  Values inputs, gradients, sources;
  for (size_t index = 0; index < ports.size(); ++index) {
    inputs.push_back(input_like(graph, part, part.inputs()[index]));
    if (b.wants(ports[index])) sources.push_back(inputs.back());
  }
  for (size_t port = 0; port < part.outputs().size(); ++port)
    gradients.push_back(b.has_gradient(port) ? gradient_input(graph, part, part.outputs()[port]) : absent);
  const Values results = pull_back(graph, part, inputs, gradients, sources);
  return giving(std::move(graph), results);
}

std::vector<size_t> present_ports(const Backward& b, size_t first) {
  std::vector<size_t> ports;
  for (size_t port = first; port < b.site().input_count(); ++port) {
    if (b.site().has_input(port)) ports.push_back(port);
  }
  return ports;
}

// What a graph of `gradient_graph` takes.
std::vector<Symbol> inputs_and_gradients(Backward& b, const std::vector<size_t>& ports) {
  std::vector<Symbol> inputs(ports.size());
  std::ranges::transform(ports, inputs.begin(), [&](size_t port) { return b.input(port); });
  for (size_t port = 0; port < b.site().output_count(); ++port) {
    if (b.has_gradient(port)) inputs.push_back(b.gradient(port));
  }
  return inputs;
}

void give_wanted(Backward& b, std::span<const Symbol> gradients) {
  for (size_t port = 0, index = 0; port < b.site().input_count(); ++port) {
    if (b.wants(port)) b.give(port, gradients[index++]);
  }
}

// The trips run in the other order, and would then draw other numbers.
void refuse_random(const Graph& body) {
  for (NodeId id : body.order()) {
    const Node& node = body.node(id);
    check<Unsupported>(operator_of(node).kind != Kind::random,
                       "it has no gradient while its body has the random {}", node);
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* inner = std::get_if<Subgraph>(&attribute)) refuse_random(**inner);
    }
  }
}

// A Scan's inputs or outputs that are cut or stacked along an axis.
struct Sequences {
  Integers axes, directions;

  // With the direction in which the backward pass meets it.
  void add_reversed(int64_t axis, int64_t direction) {
    axes.push_back(axis);
    directions.push_back(direction == 0 ? 1 : 0);
  }
};

// A node as a Scan. Its inputs are the state, the sequences and what its body captures, and its outputs the
// state and then more sequences.
class ReverseScan {
 public:
  /// `ports` gives the node's port for each input.
  ReverseScan(Backward& b, const Graph& body, std::vector<Symbol> inputs, std::vector<size_t> ports,
              size_t states, Sequences cut, Sequences stacked)
      : b_(b),
        body_(body),
        inputs_(std::move(inputs)),
        ports_(std::move(ports)),
        states_(states),
        first_capture_(states + cut.axes.size()),
        cut_(std::move(cut)),
        stacked_(std::move(stacked)) {
    refuse_random(body);
  }

  // Its state is the gradient of the forward one's, and the sums so far for what the body captures.
  void run() {
    Values inputs(inputs_.size()), gradients(body_.outputs().size(), absent), sums;
    std::vector<size_t> given;
    for (size_t index = 0; index < states_; ++index) {
      if (!is_differentiable(inputs_[index].facts())) continue;
      gradients[index] = take(b_.output(index) ? b_.gradient(index) : zeros_like(inputs_[index]),
                              gradient_input(graph_, body_, body_.outputs()[index]));
      given.push_back(index);
    }
    const size_t first_sum = given.size();
    for (size_t index = first_capture_; index < inputs_.size(); ++index) {
      if (!b_.wants(ports_[index])) continue;
      sums.push_back(take(zeros_like(inputs_[index]), gradient_input(graph_, body_, body_.inputs()[index])));
      given.push_back(index);
    }

    Sequences cut, stacked;
    const std::vector<Symbol> history = states_at_each_trip();
    for (size_t index = 0; index < first_capture_; ++index) {
      const bool is_state = index < states_;
      inputs[index] =
          take(is_state ? history[index] : inputs_[index], input_like(graph_, body_, body_.inputs()[index]));
      cut.add_reversed(is_state ? 0 : cut_.axes[index - states_],
                       is_state ? 0 : cut_.directions[index - states_]);
      if (is_state || !b_.wants(ports_[index])) continue;
      stacked.add_reversed(cut_.axes[index - states_], cut_.directions[index - states_]);
      given.push_back(index);
    }
    for (size_t port = states_; port < b_.site().output_count(); ++port) {
      if (!b_.has_gradient(port)) continue;
      gradients[port] = take(b_.gradient(port), gradient_input(graph_, body_, body_.outputs()[port]));
      cut.add_reversed(stacked_.axes[port - states_], stacked_.directions[port - states_]);
    }
    for (size_t index = first_capture_; index < inputs_.size(); ++index)
      inputs[index] = take(inputs_[index], input_like(graph_, body_, body_.inputs()[index]));

    Values sources(given.size());
    std::ranges::transform(given, sources.begin(), [&](size_t index) { return inputs[index]; });
    Values results = pull_back(graph_, body_, inputs, gradients, sources);
    Composer composer(graph_, "Sums");
    for (size_t index = 0; index < sums.size(); ++index)
      results[first_sum + index] =
          (composer.symbol(sums[index]) + composer.symbol(results[first_sum + index])).id;
    const auto outputs = scan(giving(std::move(graph_), results), taken_, cut, stacked);
    for (size_t index = 0; index < given.size(); ++index) b_.give(ports_[given[index]], outputs[index]);
  }

 private:
  ValueId take(Symbol outer, ValueId inner) {
    taken_.push_back(outer);
    return inner;
  }

  std::vector<Symbol> scan(const Subgraph& body, const std::vector<Symbol>& inputs, const Sequences& cut,
                           const Sequences& stacked) {
    Attributes attributes{{"num_scan_inputs", std::ssize(cut.axes)},
                          {"captures", static_cast<int64_t>(inputs_.size() - first_capture_)},
                          {"scan_input_axes", cut.axes},
                          {"scan_input_directions", cut.directions},
                          {"scan_output_axes", stacked.axes},
                          {"scan_output_directions", stacked.directions}};
    attributes.set("body", body);
    return b_.op_with_outputs(body->outputs().size(), "Scan", inputs, std::move(attributes));
  }

  // The state with which each trip began, stacked.
  std::vector<Symbol> states_at_each_trip() {
    if (states_ == 0) return {};
    Graph graph;
    Values inputs;
    for (ValueId id : body_.inputs()) inputs.push_back(input_like(graph, body_, id));
    Values outputs = splice(graph, body_, inputs);
    outputs.resize(states_);
    std::copy_n(inputs.begin(), states_, std::back_inserter(outputs));
    const auto results =
        scan(giving(std::move(graph), outputs), inputs_, cut_, {Integers(states_), Integers(states_)});
    return {results.begin() + static_cast<ptrdiff_t>(states_), results.end()};
  }

  Backward& b_;
  const Graph& body_;
  std::vector<Symbol> inputs_;
  std::vector<size_t> ports_;
  size_t states_, first_capture_;
  Sequences cut_, stacked_;
  /// The body of the reverse Scan, and that node's inputs so far.
  Graph graph_;
  std::vector<Symbol> taken_;
};

bool is_true(const Facts& facts) {
  return facts.is_constant() && facts.value.count() == 1 && *facts.value.data<bool>();
}

bool always_goes_on(const Graph& body) {
  ValueId id = body.outputs()[0];
  while (body.producer(id) != nullptr && body.producer(id)->op == "Identity")
    id = body.producer(id)->inputs[0];
  return id == body.inputs()[1] || is_true(body.value(id).facts);
}

}  // namespace

void if_gradient(Backward& b) {
  const std::vector<size_t> ports = present_ports(b, 1);
  std::vector<Symbol> inputs = inputs_and_gradients(b, ports);
  Attributes attributes{{"captures", std::ssize(inputs)}};
  for (const char* name : {"then_branch", "else_branch"})
    attributes.set(name, gradient_graph(b, b.attributes().graph(name), ports));
  inputs.insert(inputs.begin(), b.input(0));
  const size_t count = attributes.graph("then_branch").outputs().size();
  give_wanted(b, b.op_with_outputs(count, "If", inputs, std::move(attributes)));
}

void scan_gradient(Backward& b) {
  const Attributes attributes = b.attributes();
  const std::vector<size_t> ports = present_ports(b, 0);
  std::vector<Symbol> inputs(ports.size());
  std::ranges::transform(ports, inputs.begin(), [&](size_t port) { return b.input(port); });
  const auto cut = static_cast<size_t>(attributes.integer("num_scan_inputs"));
  const size_t states = ports.size() - cut - attributes.integer("captures", 0);
  const auto sequences = [&](const std::string& side, size_t count) {
    return Sequences{attributes.integers(side + "_axes", Integers(count)),
                     attributes.integers(side + "_directions", Integers(count))};
  };
  ReverseScan(b, attributes.graph("body"), std::move(inputs), ports, states, sequences("scan_input", cut),
              sequences("scan_output", b.site().output_count() - states))
      .run();
}

// As a Scan over the numbers of its trips.
void loop_gradient(Backward& b) {
  const Graph& loop = b.attributes().graph("body");
  check<Unsupported>(b.input(0) && (!b.input(1) || (is_true(b.input(1).facts()) && always_goes_on(loop))),
                     "only a loop that is sure to make as many trips as its count has a gradient");
  std::vector<size_t> ports = present_ports(b, 2);
  const size_t states = ports.size() - b.attributes().integer("captures", 0);
  ports.insert(ports.begin() + static_cast<ptrdiff_t>(states), 0);

  Graph body;
  Values own(loop.inputs().size());
  std::vector<Symbol> inputs;
  for (size_t port : ports) {
    own[port] = input_like(body, loop, loop.inputs()[port]);
    inputs.push_back(b.input(port));
  }
  own[1] = body.add_constant("goes_on", Tensor::scalar(true));
  inputs[states] = b.op("Range", {b.scalar(0, DType::int64), b.op("Reshape", {b.input(0), b.integers({})}),
                                  b.scalar(1, DType::int64)});
  Values outputs = splice(body, loop, own);
  outputs.erase(outputs.begin());
  const Integers stacked(b.site().output_count() - states);
  ReverseScan(b, *giving(std::move(body), outputs), std::move(inputs), ports, states, {{0}, {0}},
              {stacked, stacked})
      .run();
}

void formula_gradient(Backward& b, const Graph& formula) {
  const std::vector<size_t> ports = present_ports(b, 0);
  Values inputs;
  for (Symbol input : inputs_and_gradients(b, ports)) inputs.push_back(input.id);
  std::vector<Symbol> gradients;
  for (ValueId id : splice(b.graph(), *gradient_graph(b, formula, ports), inputs, b.site().node().name))
    gradients.push_back(b.symbol(id));
  give_wanted(b, gradients);
}

}  // namespace actorflow
