#include "engine/graph/graph.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/graph/module_path.hpp"

namespace actorflow {
namespace {

// A constant, or the parameter that it has become, belongs to whoever reads it first.
std::string module_of(const Graph& graph, const Value& value) {
  const NodeId owner = value.is_constant() && !value.uses.empty() ? value.uses.begin()->node : value.producer;
  return owner == absent ? "" : graph.node(owner).module;
}

// Passes name a new node after the node or the tensor that it serves, as in `dense/dequantize` and
// `weight::exp_avg`.
std::string module_of_namesake(const Graph& graph, std::string name) {
  while (!name.empty()) {
    if (const NodeId id = graph.find_node(name); id != absent) return graph.node(id).module;
    if (const ValueId id = graph.find_value(name); id != absent) {
      if (std::string module = module_of(graph, graph.value(id)); !module.empty()) return module;
    }
    const size_t mark = name.find_last_of("/:");
    name.resize(mark == std::string::npos ? 0 : mark);
  }
  return "";
}

}  // namespace

std::string format_as(const Node& node) { return node_in_words(node.name, node.op, node.module); }

std::string Graph::claim(Names& names, std::string_view wanted, int32_t id) {
  const auto [first, is_free] = names.try_emplace(std::string(wanted), id);
  if (is_free) return first->first;
  for (int32_t& suffix = first->second.next_suffix;;) {
    const auto [entry, inserted] = names.try_emplace(fmt::format("{}~{}", wanted, suffix++), id);
    if (inserted) return entry->first;
  }
}

ValueId Graph::add_value(std::string_view name, Facts facts) {
  const Form form{facts.dtype, {}};
  values_.push_back(
      {.name = claim(value_names_, name, value_limit()), .facts = std::move(facts), .form = form});
  return value_limit() - 1;
}

ValueId Graph::add_constant(std::string_view name, const Tensor& tensor) {
  return add_value(name, Facts::of(tensor));
}

NodeId Graph::add_node(Node node) {
  if (node.module.empty()) node.module = module_of_namesake(*this, node.forward);
  if (node.module.empty()) node.module = module_of_namesake(*this, node.name);
  nodes_.push_back(std::move(node));
  attach(node_limit() - 1);
  return node_limit() - 1;
}

ValueId Graph::add_op(std::string_view name, std::string op, std::vector<ValueId> inputs,
                      Attributes attributes) {
  const ValueId output = add_value(name);
  add_node({std::string(name), std::move(op), std::move(inputs), {output}, std::move(attributes)});
  return output;
}

void Graph::ensure_input_node() {
  if (input_node_ == absent) input_node_ = add_node({.name = "graph_input", .op = "Input"});
}

ValueId Graph::add_conversion(std::string_view name, std::string op, ValueId input) {
  const ValueId output = add_op(name, std::move(op), {input});
  nodes_[values_[output].producer].is_conversion = true;
  return output;
}

ValueId Graph::add_input(std::string_view name, Facts facts) {
  ensure_input_node();
  const ValueId id = add_value(name, std::move(facts));
  values_[id].producer = input_node_;
  nodes_[input_node_].outputs.push_back(id);
  return id;
}

void Graph::add_output(std::string name, ValueId value) {
  if (output_node_ == absent) output_node_ = add_node({.name = "graph_output", .op = "Output"});
  nodes_[output_node_].inputs.push_back(absent);
  set_input({output_node_, static_cast<int32_t>(output_names_.size())}, value);
  output_names_.push_back(std::move(name));
}

void Graph::attach(NodeId id) {
  Node& node = nodes_[id];
  node.name = claim(node_names_, node.name.empty() ? node.op : node.name, id);
  for (int32_t port = 0; ValueId input : node.inputs) {
    if (input != absent) values_[input].uses.insert({id, port});
    ++port;
  }
  for (ValueId output : node.outputs) {
    if (output != absent) values_[output].producer = id;
  }
  control_sources_.insert(node.after.begin(), node.after.end());
}

void Graph::detach(NodeId id) {
  const Node& node = nodes_[id];
  node_names_.erase(node.name);
  for (int32_t port = 0; ValueId input : node.inputs) {
    if (input != absent) values_[input].uses.erase({id, port});
    ++port;
  }
  for (ValueId output : node.outputs) {
    if (output != absent && values_[output].producer == id) values_[output].producer = absent;
  }
}

void Graph::remove_node(NodeId id) {
  detach(id);
  nodes_[id] = {};
}

void Graph::remove_value(ValueId id) {
  value_names_.erase(values_[id].name);
  values_[id] = {};
}

void Graph::replace_node(NodeId id, Node node) {
  detach(id);
  node.after = std::move(nodes_[id].after);
  if (!node.is_backward()) node.forward = std::move(nodes_[id].forward);
  if (node.module.empty()) node.module = std::move(nodes_[id].module);
  nodes_[id] = std::move(node);
  attach(id);
}

void Graph::set_input(Use use, ValueId value) {
  ValueId& input = nodes_[use.node].inputs[use.port];
  if (input != absent) values_[input].uses.erase(use);
  input = value;
  if (input != absent) values_[input].uses.insert(use);
}

void Graph::replace_uses(ValueId from, ValueId to) {
  for (const Use use : std::exchange(values_[from].uses, {})) set_input(use, to);
}

void Graph::add_control_edge(NodeId from, NodeId to) {
  nodes_[to].after.push_back(from);
  control_sources_.insert(from);
}

const Node* Graph::producer(ValueId id) const {
  return id == absent || values_[id].is_constant() ? nullptr : &nodes_[values_[id].producer];
}

int32_t Graph::find(const Names& names, const std::string& name) {
  const auto entry = names.find(name);
  return entry == names.end() ? absent : entry->second.id;
}

std::span<const ValueId> Graph::inputs() const {
  return input_node_ == absent ? std::span<const ValueId>() : nodes_[input_node_].outputs;
}

std::span<const ValueId> Graph::outputs() const {
  return output_node_ == absent ? std::span<const ValueId>() : nodes_[output_node_].inputs;
}

std::vector<NodeId> Graph::predecessors(NodeId id) const {
  std::vector<NodeId> result = nodes_[id].after;
  for (ValueId input : nodes_[id].inputs) {
    if (producer(input) != nullptr) result.push_back(values_[input].producer);
  }
  return result;
}

std::vector<NodeId> Graph::order() const {
  enum class Mark : uint8_t { unseen, open, done };
  struct Visit {
    NodeId id;
    std::vector<NodeId> waiting;
  };
  std::vector<Mark> marks(nodes_.size(), Mark::unseen);
  std::vector<NodeId> order;
  std::vector<Visit> path;  // An explicit stack, since a chain may be 100,000 nodes deep.

  const auto enter = [&](NodeId id) {
    if (id == absent || !contains(id) || marks[id] == Mark::done) return;
    if (marks[id] == Mark::open) {
      Texts cycle;
      for (auto visit = std::ranges::find(path, id, &Visit::id); visit != path.end() && cycle.size() < 8;
           ++visit) {
        cycle.push_back(nodes_[visit->id].name);
      }
      fail("the graph has a cycle through nodes '{}'", fmt::join(cycle, "', '"));
    }
    marks[id] = Mark::open;
    path.push_back({id, predecessors(id)});
    std::ranges::sort(path.back().waiting, std::greater{});
  };
  const auto visit = [&](NodeId root) {
    for (enter(root); !path.empty();) {
      if (auto& [id, waiting] = path.back(); waiting.empty()) {
        marks[id] = Mark::done;
        order.push_back(id);
        path.pop_back();
      } else {
        const NodeId next = waiting.back();
        waiting.pop_back();
        enter(next);
      }
    }
  };

  visit(input_node_);
  for (NodeId id = 0; id < node_limit(); ++id) {
    if (id != output_node_) visit(id);
  }
  visit(output_node_);
  return order;
}

}  // namespace actorflow
