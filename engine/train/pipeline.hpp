#pragma once

#include "engine/passes/pipeline.hpp"

namespace actorflow {

/// The stages that only a training job takes a graph through: `attach-loss` and `differentiate`.
const std::vector<PassStage>& training_stages();

}  // namespace actorflow
