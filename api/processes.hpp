// What the processes of a trainer under MPI do together, between its steps.
#pragma once

#include "actors/job.hpp"
#include "engine/train/job_files.hpp"

namespace actorflow {

class Ranks;

/// Every process makes the same calls, in the same order.
class Processes {
 public:
  /// The options must outlive it.
  Processes(Runtime& runtime, const TrainOptions& options);
  ~Processes();

  /// The global batch: the parts of each data-parallel rank in turn. They must all have the same arrays, of
  /// the same dtypes.
  std::vector<Batch> pooled(const std::vector<Batch>& own) const;

  /// Has the processes write a job's tensors side by side, each holding one at a time, and then rank 0 the
  /// checkpoint that names them. Returns false, having written nothing, unless they all see the folder.
  bool save(const Job& job, Checkpoint checkpoint, JobFiles& files, const std::filesystem::path& folder,
            bool overwrite, size_t kept) const;

 private:
  /// What an action gave in each process. If it failed in any, this fails in all.
  Texts together(const std::function<std::string()>& action) const;
  void write_tensors(const Job& job, const std::filesystem::path& folder, TensorFiles& files) const;

  std::unique_ptr<Ranks> ranks_;
  int own_, count_;
};

}  // namespace actorflow
