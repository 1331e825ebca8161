#pragma once

#include "engine/cluster/cluster.hpp"
#include "engine/options/model_options.hpp"
#include "engine/options/train_options.hpp"
#include "engine/train/model.hpp"

namespace actorflow {

struct TrainerOptions {
  TrainOptions training;
  ModelChoices choices;
  /// The target, the precision, the seed, the dump and so on. `shapes` are only sizes to plan for.
  ModelOptions model;
  /// Says on standard error which tensors are trained, and shows progress. Under MPI, only rank 0 does.
  bool is_verbose = true;
  /// False keeps the job to this process, even where `mpirun` started it. It then has one rank.
  bool joins_mpi = true;
  /// Has each step report how long it would have taken there.
  std::optional<Cluster> cluster;
  /// Under MPI, each process is given only its data-parallel rank's share of a batch.
  bool has_own_batches = false;
  /// Under MPI, a checkpoint whose tensors are larger than this is written by all processes side by side.
  int64_t checkpoint_file_bytes = int64_t{1} << 30;

  /// Takes `per-rank`, `sync` or `frozen`.
  void set_batch_norm(std::string_view name);
};

}  // namespace actorflow
