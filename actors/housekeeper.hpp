#pragma once

#include <thread>

#include "actors/services.hpp"
#include "engine/run/run_counters.hpp"
#include "engine/tensor/memory_use.hpp"
#include "messages/actors.hpp"

namespace actorflow {

/// Knows an engine's models, and once a second has them and the memory pool give back what has gone unused.
/// Thread-safe.
class Housekeeper {
 public:
  struct Entry {
    int graph_id;
    std::string file;
    std::shared_ptr<const RunCounters> counters;
    SupervisorActor supervisor;
  };

  explicit Housekeeper(Services& services);

  void add(Entry model);
  void remove(const SupervisorActor& supervisor);
  EngineStats stats() const;

 private:
  void keep_house(const std::stop_token& stop);

  Services& services_;
  MemoryPooling pooling_;
  mutable std::mutex mutex_;
  std::vector<Entry> models_;
  // Last, so that it is the first to be destroyed.
  std::jthread thread_;
};

}  // namespace actorflow
