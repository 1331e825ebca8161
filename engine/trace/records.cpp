#include "engine/trace/records.hpp"

#include <array>

namespace actorflow {

std::string_view format_as(MessageKind kind) {
  static constexpr auto names = std::to_array<std::string_view>(
      {"stage",    "ready",  "begin",  "offer",    "answer", "report", "schedule", "costs",
       "decision", "agreed", "failed", "submit",   "start",  "data",   "resume",   "finished",
       "dump",     "flush",  "close",  "exchange", "share",  "shared"});
  const auto index = static_cast<size_t>(kind);
  return index < names.size() ? names[index] : "unknown";
}

std::string_view format_as(ActorRole role) {
  static constexpr auto names =
      std::to_array<std::string_view>({"caller", "supervisor", "node", "dump", "collective"});
  const auto index = static_cast<size_t>(role);
  return index < names.size() ? names[index] : "unknown";
}

}  // namespace actorflow
