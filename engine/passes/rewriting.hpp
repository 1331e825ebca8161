#pragma once

#include <functional>

#include "engine/graph/graph.hpp"

// The vocabulary that passes use to match and edit a graph.
namespace actorflow {

/// Whether a rule may replace a node. It may not where that would lose a control edge, a pin or a body.
bool is_rewritable(const Graph& graph, NodeId id);

/// Applies a rule to each rewritable node in order, and returns whether it ever changed something.
bool sweep(Graph& graph, const std::function<bool(NodeId)>& rule);

/// The rewritable node with operator `op` that produces a value, or that is its only user. Else `absent`.
NodeId producer_if(const Graph& graph, ValueId value, std::string_view op);
NodeId sole_user_if(const Graph& graph, ValueId value, std::string_view op);

bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops);

/// The value of a constant with one element.
std::optional<double> scalar_of(const Graph& graph, ValueId value);

/// An optional input, which is `absent` past the last.
ValueId input_at(const Node& node, size_t port);

/// The input of a binary node that is not `value`.
ValueId other_input(const Node& node, ValueId value);

/// Removes a node, and has the users of its first output use `value`.
bool bypass(Graph& graph, NodeId id, ValueId value);

/// Gives a node another operator, inputs and attributes. Its name and outputs, and the facts about them,
/// stay.
bool rewrite(Graph& graph, NodeId id, std::string op, std::vector<ValueId> inputs,
             Attributes attributes = {});

/// Adds a node with one output, infers that and returns it.
ValueId add_inferred(Graph& graph, std::string_view name, std::string op, std::vector<ValueId> inputs,
                     Attributes attributes = {});

}  // namespace actorflow
