// The child of a `fork` has the parent's memory and none of its other threads.
#pragma once

#include <mutex>

namespace actorflow {

/// Differs in a child from what it was in the parent.
int fork_generation();

/// Has `fork` wait for a mutex, so that the child finds it free and what it guards whole. The mutex must
/// never be destroyed, and nobody may take one such mutex while holding another.
void hold_across_forks(std::mutex& mutex);

}  // namespace actorflow
