#pragma once

#include "engine/run/binding.hpp"

namespace actorflow {

/// By node: whether a run must compute it to give the outputs at these ports. Assignments always take place.
std::vector<bool> needed_nodes(const Plan& plan, const Binding& binding, std::span<const size_t> ports);

}  // namespace actorflow
