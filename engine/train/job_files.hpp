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

  /// Makes the checkpoint that was read from `folder`, and the model beside it, the job's own.
  void adopt(const std::filesystem::path& folder);

  /// Fails unless both a checkpoint and a model may go into `folder`, and keeps other jobs out of it while
  /// the result lives.
  std::shared_ptr<void> claim(const std::filesystem::path& folder, bool overwrite);

  void save(const std::filesystem::path& folder, const Checkpoint& checkpoint, bool overwrite);
  void save(const std::filesystem::path& path, const OnnxModel& model, bool overwrite);

 private:
  std::shared_ptr<void> lock(const std::filesystem::path& folder);
  void check_checkpoint(const std::filesystem::path& folder, bool overwrite);
  void check_model(const std::filesystem::path& path, bool overwrite);
  void adopt_model(const std::filesystem::path& path);

  /// Hashes of their records, which stay the same if a file is touched in the course of a long job.
  std::set<size_t> own_checkpoints_;
  std::set<FileId> own_models_;
  std::filesystem::path locked_folder_;
  std::weak_ptr<void> lock_;
};

}  // namespace actorflow
