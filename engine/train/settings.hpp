#pragma once

#include "engine/graph/attributes.hpp"
#include "engine/options.hpp"
#include "engine/train/options.hpp"

namespace actorflow {

/// What a run was told, as text by name.
using Settings = std::map<std::string, std::string>;

/// The settings that decide what a job computes from a batch. The layout is not among them. Checkpoints keep
/// them, and the processes of a job compare them.
Settings settings_of(const TrainOptions& training, const ModelOptions& model);

/// A sentence for each setting that both have, and that differs.
Texts changed_settings(const Settings& before, const Settings& after);

}  // namespace actorflow
