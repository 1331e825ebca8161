#pragma once

#include <mutex>

#include "engine/threads/shared_loop.hpp"

namespace actorflow {

/// Takes a mutex that nobody holds for long. It tries for a while before it sleeps, since waking up takes a
/// hundred times as long as the wait.
inline std::unique_lock<std::mutex> lock_briefly(std::mutex& mutex) {
  constexpr int64_t tries = 200;
  for (int64_t spins = 0; spins < tries; ++spins) {
    if (mutex.try_lock()) return {mutex, std::adopt_lock};
    spin(spins);
  }
  return std::unique_lock(mutex);
}

}  // namespace actorflow
