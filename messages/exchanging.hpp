// How ranks meet.
//
//   node       --Contribute--> collective   its rank's part, or its rank's failure
//   collective --Resume-->     node         to each member, once all have come
//   watchdog   --Expire-->     collective   which fails those who have waited too long
//
// Under MPI each process has a collective actor of its own, whose transport reaches the others.
#pragma once

#include "engine/collective/exchange.hpp"
#include "messages/running.hpp"

namespace actorflow {

struct Contribute {
  static constexpr auto kind = MessageKind::exchange;
  Exchange exchange;
  /// Null where the exchange has a `done` of its own.
  Accepts<Resume> node;
  uint64_t run = 0;
};

struct Expire {
  static constexpr auto kind = MessageKind::flush;
  double seconds;
};

using CollectiveActor = Accepts<Contribute, Expire, Close>;

}  // namespace actorflow
