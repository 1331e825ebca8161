#pragma once

#include "engine/trace/trace.hpp"

namespace actorflow {

/// A message's position in a trace.
using MessageIndex = int32_t;
inline constexpr MessageIndex no_message = -1;

/// One collective, or one tensor passed between two pipeline stages.
struct TracedExchange {
  struct Member {
    const ActorRecord* node;
    /// Its `exchange`, and the `resume` that it got if the trace goes that far.
    MessageIndex arrival, departure = no_message;
  };
  std::string_view key;
  /// In the order of their arrivals in the trace.
  std::vector<Member> members;
};

/// Pairs up the ends: each rank's n-th `exchange` with one label and step belongs to the same one. The result
/// refers to the trace.
std::vector<TracedExchange> find_exchanges(const Trace& trace);

}  // namespace actorflow
