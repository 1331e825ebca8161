#pragma once

#include "engine/ops/composer.hpp"
#include "engine/ops/site.hpp"

namespace actorflow {

/// One forward node, as its operator's gradient rule sees it. The rule writes ordinary nodes, which carry the
/// forward node's name.
class Backward : public Composer {
 public:
  /// `gradients` are by output, and `wanted` by input.
  Backward(Graph& graph, NodeId id, std::vector<ValueId> gradients, std::vector<bool> wanted);

  /// The forward node's attributes, and the facts about its inputs.
  const Site& site() const { return site_; }
  const Attributes& attributes() const { return site_.attributes(); }

  /// Each gives no symbol for a port that is left out.
  Symbol input(size_t port);
  Symbol output(size_t port = 0);
  /// Asks the forward node for an optional output that it leaves out, such as a mask.
  Symbol require_output(size_t port);

  /// Whether the loss depends on an output. It does on at least one.
  bool has_gradient(size_t port) const { return port < gradients_.size() && gradients_[port] != absent; }
  /// The loss's gradient at an output, which is zeros where it does not depend on that.
  Symbol gradient(size_t port = 0);

  bool wants(size_t port) const { return port < wanted_.size() && wanted_[port]; }
  /// Gives an input its gradient, in its shape. One that is not wanted is dropped, along with its nodes. A
  /// wanted input that the rule says nothing about is refused by name.
  void give(size_t port, Symbol gradient);
  /// The same for an input that was broadcast to the gradient's shape.
  void give_broadcast(size_t port, Symbol gradient);
  /// For an input that the result does not vary with.
  void give_nothing(size_t port);

  /// By input, once the rule has run. Fails on a wanted one that it left out.
  std::vector<ValueId> take_results();

 private:
  NodeId id_;
  Site site_;
  std::vector<ValueId> gradients_, results_;
  std::vector<bool> wanted_;
};

}  // namespace actorflow
