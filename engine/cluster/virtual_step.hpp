#pragma once

#include <deque>

#include "engine/cluster/rank_clock.hpp"
#include "engine/cluster/replay.hpp"
#include "engine/cluster/replicas.hpp"

namespace actorflow {

/// One training step, replayed on a cluster. Times are in microseconds.
class VirtualStep {
 public:
  /// A task, and the run of a stage's nodes that it stands for.
  struct Piece {
    TaskId task;
    int32_t micro_batch;
    int32_t first, end;
    /// Null for a single node that is a task of its own.
    const PassTimes* pass = nullptr;
    /// The part of that pass.
    PassTimes::Interval part{};
  };

  /// One stage of one replica.
  struct SimulatedRank {
    int rank, stage;
    /// How many real ranks it stands for.
    int count;
    RankClock clock;
    std::vector<Piece> pieces;
    /// The time that its passes and kernels take when nothing gets in their way, and that of all its
    /// communication.
    double busy_us = 0, communication_us = 0;
  };

  /// The work and the cluster must outlive it.
  VirtualStep(const StepWork& work, const Cluster& cluster, const Scenario& scenario,
              LinkTime links = LinkTime::real);
  VirtualStep(const VirtualStep&) = delete;

  const StepWork& work() const { return work_; }
  const std::deque<SimulatedRank>& ranks() const { return ranks_; }
  const Timeline& timeline() const { return timeline_; }

 private:
  class Builder;

  const StepWork& work_;
  Timing timing_;
  std::deque<SimulatedRank> ranks_;
  Timeline timeline_;
};

}  // namespace actorflow
