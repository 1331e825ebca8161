#pragma once

#include "engine/plan/plan.hpp"

namespace actorflow {

/// How the ranks hold the loss's gradient at a tensor that they hold in a given way.
Sharding gradient_sharding(Sharding tensor);

/// By value of a tensor-parallel rank's finished plan. There is none for what the gradient rules compute on
/// the way, unless it is sure to be replicated.
std::vector<std::optional<Sharding>> shardings_in(const Plan& plan);

}  // namespace actorflow
