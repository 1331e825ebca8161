#pragma once

#include "engine/plan/plan.hpp"

namespace actorflow {

/// The tensor of which this one may be a converted copy.
inline ValueId origin(const Plan& plan, ValueId id) {
  while (!plan.graph.value(id).is_constant() && plan.graph.node(plan.graph.value(id).producer).is_conversion)
    id = plan.graph.producer(id)->inputs[0];
  return id;
}

}  // namespace actorflow
