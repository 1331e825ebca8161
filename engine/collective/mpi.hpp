#pragma once

#include <optional>

#include "engine/collective/exchange.hpp"

namespace actorflow {

/// Under `mpirun`, this process's rank and how many there are.
struct World {
  int rank = 0, size = 1;
  int on_this_host = 1;
};
std::optional<World> mpi_world();

/// Loads the MPI module and joins the other processes.
std::unique_ptr<Transport> mpi_transport();

}  // namespace actorflow
