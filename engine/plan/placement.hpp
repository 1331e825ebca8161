#pragma once

#include "engine/plan/plan.hpp"

namespace actorflow {

/// What the round of negotiation on shardings settled, for `explain` and for dumps.
struct Placement {
  int ranks = 1;
  /// The whole forward graph, and its nodes' agreement if there are several ranks.
  Plan round;
  /// By name: the tensors of a rank's forward graph that are not simply replicated.
  std::unordered_map<std::string, Sharding> shardings;

  Sharding sharding_of(const std::string& tensor) const {
    const auto entry = shardings.find(tensor);
    return entry == shardings.end() ? Sharding{} : entry->second;
  }
};

}  // namespace actorflow
