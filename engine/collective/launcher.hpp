// What a launcher such as `mpirun` or `srun` has told this process through its environment.
#pragma once

#include <optional>
#include <string_view>

namespace actorflow {

struct World {
  int rank = 0, size = 1;
  int on_this_host = 1;
  std::string_view launcher;
  /// The variable that gave the rank.
  std::string_view variable;
  /// Whether Open MPI can reach the other processes.
  bool is_joinable = true;
};

/// Nothing if no launcher started this process.
std::optional<World> mpi_world();

/// Fails if there are other processes that this one cannot join, since each would train alone.
void check_joinable(const World& world);

}  // namespace actorflow
