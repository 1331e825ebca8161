#pragma once

#include "engine/graph/graph.hpp"
#include "engine/ops/site.hpp"

namespace actorflow {

/// Element-wise functions and row reductions of some inputs, with no shapes in it. A graph kernel, a lone
/// element-wise node and a matmul's activation all become one of these.
struct Expression {
  struct Term {
    enum Kind : uint8_t { input, constant, function, reduction, mean };
    Kind kind;
    /// The name of a tile function.
    std::string_view name;
    /// Earlier terms. For an input, `a` is its port.
    int32_t a = absent, b = absent;
    float alpha = 0, beta = 0;
  };

  std::vector<Term> terms;
  std::vector<int32_t> outputs;
  /// How many trailing axes make up a row, if it has reductions.
  size_t reduced_axes = 0;
};

/// GraphKernel, and the element-wise operators that have vector code.
Texts vector_operators();

/// Whether a node can be an element-wise term.
bool is_vector_function(const Graph& graph, const Node& node);
/// If a node can be a row reduction, the number of trailing axes that it reduces and keeps.
std::optional<size_t> trailing_reduction(const Graph& graph, const Node& node);

/// The expression for a lone node or a graph kernel, if all of it can be one.
std::optional<Expression> expression_of(const Site& site);
/// The expression that leads from one value of a fused node's body to its output.
Expression expression_from(const Graph& body, ValueId start);

}  // namespace actorflow
