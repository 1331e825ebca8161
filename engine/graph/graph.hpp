#pragma once

#include <deque>
#include <map>
#include <set>
#include <span>
#include <unordered_map>

#include "engine/graph/facts.hpp"
#include "engine/graph/node.hpp"

namespace actorflow {

/// One input of one node.
struct Use {
  NodeId node;
  int32_t port;
  auto operator<=>(const Use&) const = default;
};

/// A tensor of the graph: a node's output, or a constant.
struct Value {
  std::string name;
  Facts facts;
  /// How it is stored. Set by negotiation.
  Form form;
  NodeId producer = absent;
  std::set<Use> uses;
  /// A constant that the file stores as an initializer, which is how exporters store weights.
  bool is_initializer = false;
  /// The names of the tensors that passes replaced by this one, since they hold the same numbers.
  Texts aliases;

  bool is_constant() const { return producer == absent; }
};

/// Nodes joined by values. The graph's inputs are the outputs of its `Input` node, and its outputs are the
/// inputs of its `Output` node, so passes treat the boundary like any other edge.
class Graph {
 public:
  std::string name;
  /// What the file says about the model, such as which tensors are trained.
  std::map<std::string, std::string> metadata;

  /// Adds a value that some node will produce. Its name gets a suffix if it is taken.
  ValueId add_value(std::string_view name, Facts facts = {});
  ValueId add_constant(std::string_view name, const Tensor& tensor);
  /// Adds a node, which becomes the producer of its outputs. Its name gets a suffix if it is taken.
  NodeId add_node(Node node);
  /// Adds a node with one new output, named after it, and returns that output.
  ValueId add_op(std::string_view name, std::string op, std::vector<ValueId> inputs,
                 Attributes attributes = {});
  /// The same for a node that changes only how a tensor is stored.
  ValueId add_conversion(std::string_view name, std::string op, ValueId input);
  ValueId add_input(std::string_view name, Facts facts);
  void add_output(std::string name, ValueId value);
  /// Adds the `Input` node, where a graph with no inputs still lacks it.
  void ensure_input_node();

  /// Removes a node and frees its name. Its outputs need a new producer, a constant value or no uses.
  void remove_node(NodeId id);
  /// Frees the name and the data of a value that has no producer and no uses.
  void remove_value(ValueId id);
  /// Puts another node in the place of one. Control edges from and to it stay, and so does its place in the
  /// backward pass.
  void replace_node(NodeId id, Node node);
  void set_input(Use use, ValueId value);
  void replace_uses(ValueId from, ValueId to);
  void add_control_edge(NodeId from, NodeId to);

  const Node& node(NodeId id) const { return nodes_[id]; }
  Attributes& attributes(NodeId id) { return nodes_[id].attributes; }
  std::string& module(NodeId id) { return nodes_[id].module; }
  const Value& value(ValueId id) const { return values_[id]; }
  Value& value(ValueId id) { return values_[id]; }
  /// The node that produces a value, or null for a constant.
  const Node* producer(ValueId id) const;
  bool contains(NodeId id) const { return !nodes_[id].op.empty(); }
  bool has_control_edges(NodeId id) const {
    return !nodes_[id].after.empty() || control_sources_.contains(id);
  }
  NodeId find_node(const std::string& name) const { return find(node_names_, name); }
  ValueId find_value(const std::string& name) const { return find(value_names_, name); }

  /// One more than the largest id. Removed nodes count.
  NodeId node_limit() const { return static_cast<NodeId>(nodes_.size()); }
  ValueId value_limit() const { return static_cast<ValueId>(values_.size()); }

  /// `absent` until the first input or output is added.
  NodeId input_node() const { return input_node_; }
  NodeId output_node() const { return output_node_; }
  std::span<const ValueId> inputs() const;
  std::span<const ValueId> outputs() const;
  const Texts& output_names() const { return output_names_; }

  /// The nodes that must finish before `id` starts, once per edge.
  std::vector<NodeId> predecessors(NodeId id) const;
  /// The nodes in a fixed topological order, from `Input` to `Output`. Fails on a cycle, and names it.
  std::vector<NodeId> order() const;

 private:
  void attach(NodeId id);
  void detach(NodeId id);

  std::deque<Node> nodes_;
  std::deque<Value> values_;
  // Each name that is taken, with its owner and the next suffix to try for it.
  struct Claim {
    int32_t id;
    int32_t next_suffix = 2;
  };
  using Names = std::unordered_map<std::string, Claim>;
  static std::string claim(Names& names, std::string_view wanted, int32_t id);
  static int32_t find(const Names& names, const std::string& name);
  Names node_names_, value_names_;
  std::set<NodeId> control_sources_;
  NodeId input_node_ = absent, output_node_ = absent;
  Texts output_names_;
};

}  // namespace actorflow
