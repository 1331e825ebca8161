#pragma once

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>

#include "actors/fault_injector.hpp"
#include "actors/scheduler.hpp"
#include "engine/run/memory_budget.hpp"
#include "engine/run/virtual_clock.hpp"
#include "engine/trace/tracer.hpp"

namespace actorflow {

/// What all the actors of one engine share. Its destructor waits for them to stop.
class Services {
 public:
  Services(int threads, std::optional<uint64_t> shuffle_seed, int64_t memory_limit);
  ~Services() { is_stopping = true; }

  Scheduler& scheduler() { return static_cast<Scheduler&>(system.scheduler()); }

  /// Spawns an actor, whose constructor takes CAF's configuration, these services and `arguments`.
  template <class Implementation, caf::spawn_options Options = caf::lazy_init, class... Arguments>
  auto spawn(Arguments&&... arguments) {
    auto actor = system.spawn<Implementation, Options>(this, std::forward<Arguments>(arguments)...);
    release_logger();
    return actor;
  }

  void inject_fault(Spot spot, std::string_view name) const {
    if (fault_injector) [[unlikely]]
      fault_injector(spot, name);
  }

  FaultInjector fault_injector;
  Tracer tracer;
  Pool pool;
  VirtualClock clock;
  MemoryBudget memory;
  std::atomic<uint32_t> last_actor_id = 0;
  std::atomic<uint64_t> last_run_id = 0;
  /// Cancels every run.
  std::atomic<bool> is_stopping = false;

 private:
  // CAF leaves a reference to its logger in each thread that spawns, and its destructor waits for them all.
  static void release_logger() { caf::logger::set_current_actor_system(nullptr); }

  caf::actor_system_config config_;

 public:
  // Last, so that it is the first to be destroyed.
  caf::actor_system system;
};

}  // namespace actorflow
