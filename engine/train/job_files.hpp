#pragma once

#include <memory>
#include <set>

#include "engine/files/descriptor.hpp"
#include "engine/files/inputs.hpp"
#include "engine/onnx/onnx.hpp"
#include "engine/train/checkpoint.hpp"

namespace actorflow {

/// Writes a training job's checkpoints and models. It replaces those that the job wrote or resumed from, and
/// another job's only with `overwrite`. It never replaces an input.
class JobFiles {
 public:
  InputFiles inputs;

  /// Makes the checkpoint that was read from `folder`, and the model and the earlier checkpoints beside it,
  /// the job's own.
  void adopt(const std::filesystem::path& folder);

  /// Fails unless both a checkpoint and a model may go into `folder`, and keeps other jobs out of it while
  /// the result lives.
  std::shared_ptr<void> claim(const std::filesystem::path& folder, bool overwrite);

  /// The same for a checkpoint alone.
  std::shared_ptr<void> claim_checkpoint(const std::filesystem::path& folder, bool overwrite);

  /// With a `kept` above 0, the job's last so many checkpoints also stay as `checkpoint-STEP.npz`.
  void save(const std::filesystem::path& folder, const Checkpoint& checkpoint, bool overwrite,
            size_t kept = 0);
  void save(const std::filesystem::path& path, const OnnxModel& model, bool overwrite);

 private:
  std::shared_ptr<void> lock(const std::filesystem::path& folder);
  void check_checkpoint(const std::filesystem::path& path, bool overwrite);
  void keep_last(const std::filesystem::path& folder, uint64_t step, size_t kept);
  void check_model(const std::filesystem::path& path, bool overwrite);
  void adopt_model(const std::filesystem::path& path);

  /// Hashes of their records, which stay the same if a file is touched in the course of a long job.
  std::set<size_t> own_checkpoints_;
  std::set<FileId> own_models_;
  std::filesystem::path locked_folder_;
  std::weak_ptr<void> lock_;
};

/// Removes the folders of tensors that no checkpoint in a claimed folder names any more.
void remove_unused_tensors(const std::filesystem::path& folder);

}  // namespace actorflow
