#pragma once

#include "engine/options/model_options.hpp"

namespace actorflow {

/// Reads a JSON object whose keys are the options' keywords. Fails on any other key, and on a value of the
/// wrong type.
ModelOptions model_options_from_json(std::string_view text);

}  // namespace actorflow
