// What a trace says about the process that writes it.
#pragma once

#include "engine/trace/records.hpp"

namespace actorflow {

/// Takes the rank from what an MPI launcher puts in the environment, since a trace starts before MPI does.
ProcessRecord describe_process(int threads);

/// The process's memory that is in RAM.
int64_t resident_bytes();

/// Whether the kernel keeps time by the processor's counter, which is then steady and the same on all cores.
bool is_counter_steady();

}  // namespace actorflow
