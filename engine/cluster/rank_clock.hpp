#pragma once

#include "engine/cluster/step_work.hpp"

namespace actorflow {

/// When each node of a pass runs, in microseconds from the start of that pass.
struct PassTimes {
  /// The place in the stage's list of the pass's first node.
  int32_t first = 0;
  struct Interval {
    double start, finish;
  };
  std::vector<Interval> nodes;
  double length_us = 0;
  /// The time of its collectives, hidden or not.
  double communication_us = 0;
  /// What it sends on to another stage when it ends.
  std::vector<int32_t> sends;
};

/// Whether communication takes time. A step with none shows how much of it is exposed.
enum class LinkTime : uint8_t { real, instant };

/// What one rank's nodes cost it.
class RankClock {
 public:
  RankClock(const Cluster& cluster, const Hosts& hosts, const ParallelLayout& layout, int rank,
            double slowdown, LinkTime links);

  double kernel_us(const NodeWork& node) const;
  CollectiveCost communication_cost(const NodeWork& node) const;
  bool leaves_host(const Communication& communication) const { return spread(communication).hosts > 1; }

  /// Folds a pass's nodes into one task. The host launches them one after another. The device takes the
  /// kernels in that order and the links the collectives, each once its inputs are there.
  const PassTimes& pass(const StageWork& work, bool is_backward);

 private:
  Spread spread(const Communication& communication) const;
  PassTimes play(const StageWork& work, int32_t first, int32_t end) const;

  const Cluster* cluster_;
  const Hosts* hosts_;
  const ParallelLayout* layout_;
  int rank_;
  double slowdown_;
  LinkTime links_;
  mutable std::map<Group, Spread> spreads_;
  std::map<std::pair<const StageWork*, bool>, PassTimes> passes_;
};

}  // namespace actorflow
