#include "actors/services.hpp"

#include "engine/threads/limits.hpp"

namespace actorflow {
namespace {

// For its clock, its logger and its printer.
constexpr int caf_threads = 3;

caf::actor_system_config& with_scheduler(caf::actor_system_config& config, Pool& pool,
                                         std::optional<uint64_t> shuffle_seed) {
  check_threads_can_start(caf_threads);
  config.module_factories.emplace_back(
      [&pool, shuffle_seed](caf::actor_system& system) { return new Scheduler(system, pool, shuffle_seed); });
  return config;
}

}  // namespace

Services::Services(int threads, std::optional<uint64_t> shuffle_seed, int64_t memory_limit)
    : pool(threads), memory(memory_limit), system(with_scheduler(config_, pool, shuffle_seed)) {
  release_logger();
}

}  // namespace actorflow
