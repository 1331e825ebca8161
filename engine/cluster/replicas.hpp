// Ranks that must have the same times are simulated once.
#pragma once

#include <map>

#include "engine/cluster/step_work.hpp"

namespace actorflow {

/// By rank, how many times as long as the others it takes to compute.
using Stragglers = std::map<int, double>;

/// Stands for the replicas that have the same share of the batch, the same stragglers and the same
/// borders between hosts.
struct Replica {
  /// The first of them, and how many they are.
  int copy = 0, count = 0;
  /// By stage. The ranks that split a layer meet in each one, so they keep the pace of their slowest.
  std::vector<double> slowdowns;
};

/// Fails on a straggler that is no rank, or no slower than the others.
std::vector<Replica> fold_replicas(const StepWork& work, const Hosts& hosts, const Stragglers& stragglers);

}  // namespace actorflow
