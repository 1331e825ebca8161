#pragma once

#include <thread>

#include "actors/services.hpp"
#include "messages/exchanging.hpp"

namespace actorflow {

/// A job's collective actors, one for each transport, and the watchdog that keeps ranks from waiting for
/// ever.
class Collectives {
 public:
  Collectives(Services& services, std::vector<std::unique_ptr<Transport>> transports, double timeout_seconds);
  ~Collectives();

  /// The same for every member of a collective.
  const CollectiveActor& actor_for(const CollectiveGroup& group) const;
  /// An exchange of the program's own. Returns when it is done, or throws.
  void carry(Exchange exchange) const;

 private:
  Services& services_;
  std::vector<CollectiveActor> actors_;
  std::jthread watchdog_;
};

}  // namespace actorflow
