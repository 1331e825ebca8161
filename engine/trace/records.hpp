#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace actorflow {

/// These numbers are stored in traces: add to the end, and never reorder.
enum class MessageKind : uint8_t {
  stage,
  ready,
  begin,
  offer,
  answer,
  report,
  schedule,
  costs,
  decision,
  agreed,
  failed,
  submit,
  start,
  data,
  resume,
  finished,
  dump,
  flush,
  close,
  exchange,
};
enum class ActorRole : uint8_t { caller, supervisor, node, dump, collective };

/// One message, as it lies in a trace file. Times are nanoseconds on the machine's monotonic clock.
struct MessageRecord {
  int64_t sent = 0;
  /// When its handler started and finished.
  int64_t started = 0, finished = 0;
  uint64_t step = 0;
  /// Of the tensor that it carries.
  int64_t bytes = 0;
  /// Numbered from 1 within the engine, or 0 for a message that is no part of a run.
  uint64_t run = 0;
  /// Actor ids. 0 is the program that called the engine.
  uint32_t sender = 0, receiver = 0;
  /// The id of a text, such as a stage's name, or 0.
  uint32_t label = 0;
  uint16_t rank = 0;
  MessageKind kind = MessageKind::stage;
  /// The thread that handled it, numbered within the trace.
  uint8_t thread = 0;
};
static_assert(sizeof(MessageRecord) == 64);

struct ActorRecord {
  uint32_t id = 0;
  ActorRole role = ActorRole::caller;
  int graph = 0;
  int lane = 0;
  /// For a node actor, the node's name and operator.
  std::string name, op;
};

/// A trace file is this text, a 32-bit version, and then chunks. All numbers are little-endian.
inline constexpr std::string_view trace_magic = "AFTRACE\n";
inline constexpr uint32_t trace_version = 1;

struct ChunkHeader {
  enum Type : uint32_t {
    /// An array of `MessageRecord`.
    messages,
    /// A MessagePack array of an `ActorRecord`'s fields.
    actor,
    /// A MessagePack array of an id and a text.
    label,
  };
  Type type;
  uint32_t bytes;
};

}  // namespace actorflow
