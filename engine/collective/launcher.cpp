#include "engine/collective/launcher.hpp"

#include <algorithm>
#include <charconv>

#include "engine/check.hpp"
#include "engine/environment.hpp"

namespace actorflow {
namespace {

// Its name, and those of its variables.
struct Launcher {
  const char *name, *rank, *size, *on_this_host;
};

// One that is started from another inherits its variables, so the inner ones come first.
constexpr Launcher launchers[] = {
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"MVAPICH's launcher", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"},
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
    {"a PMI launcher, such as MPICH's or srun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"},
    {"srun", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_TASKS_PER_NODE"},
};

// These give a rank, and leave the size to a library that we do not have.
constexpr Launcher sizeless_launchers[] = {
    {"a PMIx launcher", "PMIX_RANK"}, {"Cray's PALS", "PALS_RANKID"}, {"aprun", "ALPS_APP_PE"}};

// The first number, since Slurm writes lists such as `4(x2),3`.
std::optional<int> number_in(const char* variable) {
  const std::string text = environment(variable);
  int number = 0;
  const bool is_read = std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc{};
  return is_read && number >= 0 ? std::optional(number) : std::nullopt;
}

// Slurm gives a batch script the rank 0 and the size of its whole allocation, though it runs only once.
bool is_batch_script(const Launcher& launcher, int rank) {
  return launcher.size == std::string_view("SLURM_NTASKS") && rank == 0 && !number_in("SLURM_STEP_ID") &&
         !number_in("SLURM_STEPID");
}

}  // namespace

std::optional<World> mpi_world() {
  for (const Launcher& launcher : launchers) {
    const auto rank = number_in(launcher.rank), size = number_in(launcher.size);
    if (!rank || !size || *rank >= *size || is_batch_script(launcher, *rank)) continue;
    // Open MPI talks to any launcher that serves PMIx, as `srun --mpi=pmix` does.
    const bool is_joinable = &launcher == launchers ||
                             (number_in("PMIX_RANK") == rank && !environment("PMIX_SERVER_URI2").empty());
    return World{.rank = *rank,
                 .size = *size,
                 .on_this_host = std::clamp(number_in(launcher.on_this_host).value_or(1), 1, *size),
                 .launcher = launcher.name,
                 .variable = launcher.rank,
                 .is_joinable = is_joinable};
  }
  for (const Launcher& launcher : sizeless_launchers) {
    if (const auto rank = number_in(launcher.rank))
      return World{.rank = *rank,
                   .size = std::max(*rank + 1, 2),
                   .launcher = launcher.name,
                   .variable = launcher.rank,
                   .is_joinable = false};
  }
  return std::nullopt;
}

void check_joinable(const World& world) {
  check(world.size == 1 || world.is_joinable,
        "{} started this process as rank {} of a job that it cannot join. Start the job with Open MPI's "
        "mpirun, "
        "or with srun --mpi=pmix; or unset {} for each task to train alone",
        world.launcher, world.rank, world.variable);
}

}  // namespace actorflow
