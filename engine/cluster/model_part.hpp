#pragma once

#include "engine/mesh/parameters.hpp"
#include "engine/ops/composer.hpp"

namespace actorflow {

/// Writes the nodes and weights of a described model whose names start with one scope. The weights are
/// Parameter nodes, and have no values.
class ModelPart : public Composer {
 public:
  ModelPart(Graph& graph, const std::string& scope) : Composer(graph, scope), scope_(scope) {}

  Symbol weight(const std::string& name, const Shape& shape) {
    return symbol(add_parameter(graph(), scope_ + '.' + name, DType::float32, shape));
  }

  Symbol linear(const std::string& name, Symbol x, int64_t outputs, bool has_bias = true) {
    const Symbol product = op("MatMul", {x, weight(name + ".weight", {x.dims().back().size(), outputs})});
    return has_bias ? product + weight(name + ".bias", {outputs}) : product;
  }

  Symbol transposed(Symbol x, Integers order) { return op("Transpose", {x}, {{"perm", std::move(order)}}); }

 private:
  std::string scope_;
};

}  // namespace actorflow
