#pragma once

#include "engine/cluster/virtual_step.hpp"

namespace actorflow {

/// Writes the step as a trace in virtual time, with the ranks that have times of their own.
void write_virtual_trace(const std::filesystem::path& path, const VirtualStep& step);

}  // namespace actorflow
