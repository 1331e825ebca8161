#pragma once

#include "actors/services.hpp"
#include "engine/plan/plan.hpp"
#include "engine/run/run_counters.hpp"
#include "messages/running.hpp"

namespace actorflow {

/// Where the lanes of one graph meet to share a pass over a node's weights. A node leaves its firing here,
/// and the pool's threads first bring other runs forward. The first with nothing else to do starts a pass for
/// all the firings of one node. Thread-safe.
class SharedPasses : public std::enable_shared_from_this<SharedPasses> {
 public:
  SharedPasses(Services& services, const Plan& plan, std::shared_ptr<RunCounters> counters);

  /// The runs in flight that have few enough rows to share.
  std::atomic<int> runs = 0;

  /// The node gets `SharePass` if it is to make the pass, or else `Shared` after it.
  void join(NodeId id, SharedFiring firing);

 private:
  struct Group {
    /// The cost of the plan up to its node.
    Cost progress;
    /// The most urgent comes first.
    std::vector<SharedFiring> firings;

    const Due& due() const { return firings.front().due; }
  };

  void start_pass();
  std::vector<Group>::iterator choose_group();

  Services& services_;
  std::shared_ptr<RunCounters> counters_;
  // By node, and for all.
  std::vector<Cost> progress_;
  Cost total_ = 0;

  std::mutex mutex_;
  // By progress.
  std::vector<Group> groups_;
};

}  // namespace actorflow
