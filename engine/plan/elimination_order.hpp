#pragma once

#include "engine/plan/cost_table.hpp"

namespace actorflow {

/// The shape of a negotiation: its variables, and which pairs share a cost table.
struct Interactions {
  /// By variable: how many states it has, and the one that it has in the greedy plan.
  std::vector<int32_t> states, greedy;
  std::vector<std::pair<VariableId, VariableId>> pairs;
};

/// When each variable is eliminated, and so who sends a table to whom.
struct EliminationOrder {
  struct Elimination {
    /// Set for a variable that takes no turn: it has one state, or it keeps its greedy one to stay within the
    /// cap.
    std::optional<int32_t> fixed;
    int32_t position = 0;
    /// The variable that takes this one's table, if any does.
    std::optional<VariableId> parent;
    std::vector<VariableId> children;
  };
  std::vector<Elimination> eliminations;
  /// False if the cap fixed a variable. The plan is then no worse than the greedy one, but not proven
  /// optimal.
  bool is_exact = true;
  int64_t largest_table = 0;
};

/// Orders by least fill, which keeps tables far smaller than a depth-first order does.
EliminationOrder order_eliminations(const Interactions& interactions, int64_t table_cap);

}  // namespace actorflow
