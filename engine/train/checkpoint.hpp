#pragma once

#include "engine/train/batch_axis.hpp"
#include "engine/train/dataset.hpp"
#include "engine/train/settings.hpp"

namespace actorflow {

/// All that a trainer needs in order to go on as if it had never stopped.
struct Checkpoint {
  TrainingState state;
  DataPosition position;
  NominalSizes sizes;
  std::string model_digest;
  Settings settings;
};

/// Replaces a folder's checkpoint in one durable step. Fails, and leaves it, if a tensor is not finite.
void write_checkpoint(const std::filesystem::path& folder, const Checkpoint& checkpoint);
/// The file that `read_checkpoint` reads. In place of the folder, both also take that file.
std::filesystem::path checkpoint_in(const std::filesystem::path& folder);
/// Fails on one that is missing, damaged or of a later format.
Checkpoint read_checkpoint(const std::filesystem::path& folder);

/// Fails unless a checkpoint is of this model, with the same loss and optimiser.
void check_resumable(const Checkpoint& checkpoint, const Graph& model, const Settings& settings);

}  // namespace actorflow
