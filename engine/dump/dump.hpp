#pragma once

#include "engine/dump/budget.hpp"
#include "engine/dump/directory.hpp"
#include "engine/dump/failure.hpp"
#include "engine/dump/observer.hpp"

namespace actorflow {

/// One model's dump, from when it is switched on until its last file is written. Thread-safe.
class Dump {
 public:
  /// Prepares the directory. Returns null, and says why, where this rank is not to dump.
  static std::unique_ptr<Dump> start(DumpOptions options, DumpedModel model, uint64_t next_step);
  Dump(DumpOptions options, DumpedModel model, const RankInfo& rank, uint64_t next_step);

  const DumpOptions& options() const { return options_; }
  Budget& budget() { return budget_; }
  const std::shared_ptr<DumpFailure>& failure() const { return failure_; }

  /// A run's folder, or null if its iteration is not selected. A step's micro-batches share one. Calls must
  /// not overlap.
  std::shared_ptr<Folder> begin_run(const RunContext& run_context);
  /// The constants that are still to be written and their folder, the first time that it is asked.
  std::pair<std::shared_ptr<Folder>, Captures> take_constants() { return std::exchange(constants_, {}); }
  /// For one run of the model's plan, or of a subgraph's.
  Observer observer(const Plan& plan, std::shared_ptr<Folder> folder, Scope scope,
                    const RunContext& run_context);

  // These touch the disk, and leave any error in `failure`.
  void write(Folder& folder, Capture capture);
  void seal(Folder& folder);

 private:
  void plan_constants();
  template <class Action>
  bool attempt(const Action& action);

  DumpOptions options_;
  DumpedModel model_;
  RankInfo rank_;
  Selection selection_;
  Directory directory_;
  Manifest blank_;
  Budget budget_;
  std::shared_ptr<DumpFailure> failure_ = std::make_shared<DumpFailure>();
  std::atomic<uint64_t> next_iteration_;
  std::atomic<int64_t> overflows_left_;
  std::pair<std::shared_ptr<Folder>, Captures> constants_;
  /// That of the step whose last micro-batch is still to begin.
  std::shared_ptr<Folder> open_folder_;

  std::mutex mutex_;
  std::map<const Plan*, Watch> watches_;
};

}  // namespace actorflow
