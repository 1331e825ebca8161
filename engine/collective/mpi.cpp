#include "engine/collective/mpi.hpp"

#include "engine/check.hpp"
#include "engine/dump/rank.hpp"

namespace actorflow {

std::optional<World> mpi_world() {
  const std::string rank = environment("OMPI_COMM_WORLD_RANK"), size = environment("OMPI_COMM_WORLD_SIZE");
  if (rank.empty() || size.empty()) return std::nullopt;
  return World{std::stoi(rank), std::stoi(size)};
}

std::unique_ptr<Transport> mpi_transport() { fail<Unsupported>("this build has no MPI transport"); }

}  // namespace actorflow
