#pragma once

#include "engine/collective/exchange.hpp"
#include "engine/collective/launcher.hpp"

namespace actorflow {

/// Loads the MPI module and joins the other processes. It gives up on one that is silent for
/// `timeout_seconds`, now or when this process leaves.
std::unique_ptr<Transport> mpi_transport(double timeout_seconds);

}  // namespace actorflow
