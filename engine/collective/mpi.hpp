#pragma once

#include "engine/collective/exchange.hpp"
#include "engine/collective/launcher.hpp"

namespace actorflow {

/// Joins the other processes, if a launcher started any. Call it before whatever may fail in one process
/// alone: a launcher that ends a job while its processes are still connecting can hang.
void join_mpi_job(double timeout_seconds);

/// Loads the MPI module and joins the other processes. It gives up on one that is silent for
/// `timeout_seconds`, now or when this process leaves.
std::unique_ptr<Transport> mpi_transport(double timeout_seconds);

}  // namespace actorflow
