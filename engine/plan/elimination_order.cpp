#include "engine/plan/elimination_order.hpp"

#include <algorithm>
#include <set>

namespace actorflow {
namespace {

class Orderer {
 public:
  Orderer(const Interactions& interactions, int64_t cap)
      : interactions_(interactions),
        cap_(cap),
        neighbours_(interactions.states.size()),
        scores_(neighbours_.size()) {
    order_.eliminations.resize(neighbours_.size());
    for (const auto& [a, b] : interactions.pairs) {
      if (interactions.states[a] > 1 && interactions.states[b] > 1) link(a, b);
    }
    for (VariableId id = 0; id < std::ssize(neighbours_); ++id) {
      if (interactions.states[id] > 1) {
        rescore(id);
      } else {
        order_.eliminations[id].fixed = 0;
      }
    }
  }

  EliminationOrder finish() && {
    for (int32_t position = 0; !queue_.empty(); ++position) {
      const VariableId id = std::get<VariableId>(*queue_.begin());
      if (table_size(id) > cap_) {
        order_.eliminations[id].fixed = interactions_.greedy[id];
        order_.is_exact = false;
      } else {
        order_.eliminations[id].position = position;
        order_.largest_table = std::max(order_.largest_table, table_size(id));
        join_neighbours(id);
      }
      remove(id);
    }
    assign_parents();
    return std::move(order_);
  }

 private:
  // Fill, then table size. Those past the cap come last, with the best connected first, as the one to fix.
  using Score = std::tuple<int64_t, int64_t, VariableId>;

  void link(VariableId a, VariableId b) {
    neighbours_[a].insert(b);
    neighbours_[b].insert(a);
  }

  // Stops at the cap, so a hub with 100,000 neighbours costs no more than any other variable.
  int64_t table_size(VariableId id) const {
    int64_t size = interactions_.states[id];
    for (auto other = neighbours_[id].begin(); other != neighbours_[id].end() && size <= cap_; ++other) {
      size *= interactions_.states[*other];
    }
    return size;
  }

  template <class Visit>
  void for_each_missing_link(VariableId id, const Visit& visit) {
    for (VariableId a : neighbours_[id]) {
      for (VariableId b : neighbours_[id]) {
        if (a < b && !neighbours_[a].contains(b)) visit(a, b);
      }
    }
  }

  void rescore(VariableId id) {
    if (scores_[id]) queue_.erase(*scores_[id]);
    if (const int64_t size = table_size(id); size > cap_) {
      scores_[id] = {INT64_MAX, -std::ssize(neighbours_[id]), id};
    } else {
      int64_t fill = 0;
      for_each_missing_link(id, [&](VariableId, VariableId) { ++fill; });
      scores_[id] = {fill, size, id};
    }
    queue_.insert(*scores_[id]);
  }

  void join_neighbours(VariableId id) {
    for_each_missing_link(id, [&](VariableId a, VariableId b) { link(a, b); });
  }

  // Its own neighbours stay listed: they are the variables of the table that it sends.
  void remove(VariableId id) {
    queue_.erase(*scores_[id]);
    for (VariableId other : neighbours_[id]) neighbours_[other].erase(id);
    for (VariableId other : neighbours_[id]) rescore(other);
  }

  void assign_parents() {
    auto& eliminations = order_.eliminations;
    for (VariableId id = 0; id < std::ssize(eliminations); ++id) {
      if (eliminations[id].fixed) continue;
      auto& parent = eliminations[id].parent;
      for (VariableId other : neighbours_[id]) {
        if (!eliminations[other].fixed &&
            (!parent || eliminations[other].position < eliminations[*parent].position))
          parent = other;
      }
      if (parent) eliminations[*parent].children.push_back(id);
    }
  }

  const Interactions& interactions_;
  int64_t cap_;
  std::vector<std::set<VariableId>> neighbours_;
  std::vector<std::optional<Score>> scores_;
  std::set<Score> queue_;
  EliminationOrder order_;
};

}  // namespace

EliminationOrder order_eliminations(const Interactions& interactions, int64_t table_cap) {
  return Orderer(interactions, table_cap).finish();
}

}  // namespace actorflow
