#pragma once

#include "engine/plan/plan.hpp"

namespace actorflow {

/// Fails, naming the two nodes, unless all who read a piece of memory are ordered before a node that changes
/// it in place. It follows memory through views, and a parameter through the conversions on the way to its
/// writer.
void verify_writes(const Plan& plan);

}  // namespace actorflow
