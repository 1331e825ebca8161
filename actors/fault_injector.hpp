#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace actorflow {

/// Where an exception strikes: in a planning stage, in a node's work, in its actor, which then exits, or in a
/// pass that runs share.
enum class Spot : uint8_t { stage, work, actor, shared_pass };

/// For tests of failure. It is called with the name of each stage and node, and may throw.
using FaultInjector = std::function<void(Spot spot, std::string_view name)>;

}  // namespace actorflow
