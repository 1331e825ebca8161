// Ranks that must have the same times are simulated once.
#pragma once

#include "engine/cluster/scenario.hpp"
#include "engine/cluster/step_work.hpp"

namespace actorflow {

/// One rank of each stage of a copy of the model. It stands for all that have the same share of the batch,
/// the same slowdowns and the same borders between hosts.
struct Replica {
  /// How many ranks of each stage it stands for.
  int count = 0;
  /// Both by stage.
  std::vector<int> ranks;
  std::vector<double> slowdowns;
};

/// The ranks that split a layer meet in each one, so a copy keeps the pace of the slowest in each stage.
/// Those are a replica, and the others that wait for them are another. Fails on a straggler that is no rank,
/// or no slower than the others.
std::vector<Replica> fold_replicas(const StepWork& work, const Hosts& hosts, const Stragglers& stragglers);

}  // namespace actorflow
