#pragma once

#include "actors/lane.hpp"
#include "actors/loading.hpp"

namespace actorflow {

/// Whom a supervisor tells when its graph is loaded.
struct Client {
  /// For a program's model. It gets the graph, or else an error, and must not block.
  std::function<void(std::shared_ptr<LoadedGraph>, std::exception_ptr)> done;
  /// For a subgraph.
  std::optional<Accepts<Ready>> parent;
};

/// A supervisor begins on `first_stage`, and lives until it is sent `Close`, even if loading fails.
SupervisorActor spawn_supervisor(Services& services, Loading loading, int graph_id, Client client);

inline constexpr Stage first_stage{0};
inline constexpr Subject first_stage_subject{.label = "import"};

}  // namespace actorflow
