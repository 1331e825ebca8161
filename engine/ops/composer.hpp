#pragma once

#include "engine/graph/graph.hpp"

namespace actorflow {

class Composer;

/// A tensor in a formula that is being written into a graph. The default one leaves an optional input out.
struct Symbol {
  Composer* composer = nullptr;
  ValueId id = absent;

  explicit operator bool() const { return id != absent; }
  const Facts& facts() const;
  DType dtype() const { return facts().dtype; }
  /// Fails where not even the rank is known.
  const Dims& dims() const;
  int64_t rank() const { return std::ssize(dims()); }
};

/// Adds nodes of the newest opset to a graph, and infers each as it goes.
class Composer {
 public:
  /// Nodes are named `scope/Operator`. With `forward`, they are a part of the backward pass.
  Composer(Graph& graph, std::string scope, std::string forward = {})
      : graph_(graph), scope_(std::move(scope)), forward_(std::move(forward)) {}
  Composer(const Composer&) = delete;
  Composer& operator=(const Composer&) = delete;

  Graph& graph() const { return graph_; }
  Symbol symbol(ValueId id) { return {this, id}; }

  Symbol op(std::string op, const std::vector<Symbol>& inputs, Attributes attributes = {});
  std::vector<Symbol> op_with_outputs(size_t count, std::string op, const std::vector<Symbol>& inputs,
                                      Attributes attributes = {});

  Symbol constant(const Tensor& tensor);
  Symbol scalar(double value, DType dtype);
  Symbol integers(const Integers& values);

  Symbol cast(Symbol x, DType dtype);
  /// A constant where the shape is fixed. Asking never keeps the tensor alive.
  Symbol shape_of(Symbol x);
  Symbol reshape_like(Symbol x, Symbol like);
  /// With no axes, it sums none.
  Symbol sum(Symbol x, const Integers& axes, bool keeps_axes = false);
  Symbol sum_all(Symbol x);
  /// Undoes broadcasting: sums over the axes along which `like` would be repeated to the shape of `x`.
  Symbol sum_to(Symbol x, Symbol like);

 private:
  Graph& graph_;
  std::string scope_, forward_;
};

Symbol operator-(Symbol x);
Symbol operator+(Symbol a, Symbol b);
Symbol operator-(Symbol a, Symbol b);
Symbol operator*(Symbol a, Symbol b);
Symbol operator/(Symbol a, Symbol b);
Symbol operator+(Symbol a, double b);
Symbol operator-(Symbol a, double b);
Symbol operator*(Symbol a, double b);
Symbol operator/(Symbol a, double b);
Symbol operator-(double a, Symbol b);
Symbol operator/(double a, Symbol b);
inline Symbol operator+(double a, Symbol b) { return b + a; }
inline Symbol operator*(double a, Symbol b) { return b * a; }

}  // namespace actorflow
