#pragma once

#include "engine/plan/plan.hpp"

namespace actorflow {

/// What the round of negotiation on shardings settled, for `explain` and for dumps.
struct Placement {
  int ranks = 1;
  /// The forward graph that tensor-parallel ranks share, and its nodes' agreement if there are several ranks.
  Plan round;
  /// By name: the tensors of a rank's forward graph that are not simply replicated.
  std::unordered_map<std::string, Sharding> shardings;

  /// The same between context-parallel ranks, which split a tensor before tensor-parallel ones do.
  std::unordered_map<std::string, Sharding> context_shardings;
  /// The forward graph before they did. Null without context parallelism.
  std::shared_ptr<const Graph> before_context;

  /// The forward graph as the model has it.
  const Graph& unsplit() const { return before_context ? *before_context : round.graph; }

  Sharding sharding_of(const std::string& tensor) const {
    const auto entry = shardings.find(tensor);
    return entry == shardings.end() ? Sharding{} : entry->second;
  }
};

}  // namespace actorflow
