#pragma once

#include "engine/options.hpp"
#include "engine/train/batch_axis.hpp"
#include "engine/train/dataset.hpp"
#include "engine/train/options.hpp"

namespace actorflow {

/// What a run was told, as text by name.
using Settings = std::map<std::string, std::string>;

/// The settings that decide what a job computes from a batch. The layout is not among them.
Settings settings_of(const TrainOptions& training, const ModelOptions& model);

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
/// Fails on one that is missing, damaged or of a later format.
Checkpoint read_checkpoint(const std::filesystem::path& folder);

/// Fails unless a checkpoint is of this model, with the same loss and optimiser.
void check_resumable(const Checkpoint& checkpoint, const Graph& model, const Settings& settings);
/// A sentence for each setting that both have, and that differs.
Texts changed_settings(const Settings& before, const Settings& after);

}  // namespace actorflow
