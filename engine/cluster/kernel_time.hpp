#pragma once

#include "engine/cluster/step_work.hpp"

namespace actorflow {

/// The microseconds for which a node's kernel holds a device: those of its arithmetic or of its memory
/// traffic, whichever are more, and what starting any kernel costs.
double kernel_us(const Cluster::Device& device, const NodeWork& node);

/// The device's peak rate of matmuls, in operations a microsecond.
double peak_rate(const Cluster::Device& device, bool is_halved);

}  // namespace actorflow
