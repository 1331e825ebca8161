// The trace format, which docs/formats.md describes.
#pragma once

#include <span>

#include "engine/trace/trace.hpp"

namespace actorflow {

/// A trace file is this text, a 32-bit version, and then chunks. All numbers are little-endian.
inline constexpr std::string_view trace_magic = "AFTRACE\n";
inline constexpr uint32_t trace_version = 2;

struct ChunkHeader {
  /// Messages, device times and loops are arrays of their structs, and `whole` is empty. Each other payload
  /// is a MessagePack array of a record's fields.
  enum Type : uint32_t {
    messages,
    actor,
    label,
    process,
    clock,
    plan,
    work,
    span,
    counter,
    device_times,
    loops,
    /// All that was recorded so far lies before it.
    whole,
  };
  Type type;
  uint32_t bytes;
};

struct LabelRecord {
  uint32_t id = 0;
  std::string text;
};

/// One instant on two clocks. In a file that has these, the times of messages are ticks.
struct ClockRecord {
  int64_t ticks = 0, nanoseconds = 0;
};

/// Encodes chunks into memory.
class ChunkWriter {
 public:
  void add_file_header();
  void add(ChunkHeader::Type type, std::span<const std::byte> payload = {});
  void add(const ActorRecord& actor);
  void add(const LabelRecord& label);
  void add(const ProcessRecord& process);
  void add(const ClockRecord& clock);
  void add(const PlanRecord& plan);
  void add(const WorkRecord& work);
  void add(const SpanRecord& span);
  void add(const CounterRecord& counter);

  std::vector<std::byte> bytes;
};

/// Adds what a MessagePack chunk says to a trace, or to its clock readings. Throws if it is malformed.
void decode_chunk(ChunkHeader::Type type, const std::string& payload, Trace& trace,
                  std::vector<ClockRecord>& readings);

}  // namespace actorflow
