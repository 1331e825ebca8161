#pragma once

#include "engine/graph/attributes.hpp"
#include "engine/options/model_options.hpp"
#include "engine/options/train_options.hpp"

namespace actorflow {

/// What a run was told, as text by name.
using Settings = std::map<std::string, std::string>;

/// The options that have at least this effect. Checkpoints keep those that change results.
Settings settings_of(TrainOptions training, const ModelOptions& model,
                     OptionEffect effect = OptionEffect::results);

/// A sentence for each setting that both have, and that differs.
Texts changed_settings(const Settings& before, const Settings& after);

}  // namespace actorflow
