#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <vector>

#include "engine/files/inputs.hpp"
#include "engine/trace/records.hpp"

namespace actorflow {

/// The part of one handler that was spent in loops which any idle thread may join.
struct LoopRecord {
  /// An instant inside the handler, on the monotonic clock.
  int64_t time = 0;
  /// How long the loops took, and how long they would have taken one thread.
  int64_t elapsed = 0, work = 0;
  uint32_t actor = 0, unused = 0;
};
static_assert(sizeof(LoopRecord) == 32);

/// The contents of a trace file, or of those of all the ranks of a job.
struct Trace {
  /// One for each file.
  std::vector<ProcessRecord> processes{1};
  std::map<uint32_t, ActorRecord> actors;
  std::map<uint32_t, std::string> labels;
  std::map<uint32_t, PlanRecord> plans;
  /// By label.
  std::map<uint32_t, WorkRecord> work;
  /// In the order in which their handlers started.
  std::vector<MessageRecord> messages;
  std::vector<SpanRecord> spans;
  std::vector<CounterRecord> counters;
  std::vector<DeviceRecord> device_times;
  std::vector<LoopRecord> loops;
  /// A file was cut short or its writer was killed, and it was read as far as it goes.
  bool is_truncated = false;
  /// Those that it was read from.
  InputFiles files;

  /// Empty for a label that the trace lacks.
  std::string_view label(uint32_t id) const;
};

/// Reads one file.
Trace read_trace(const std::filesystem::path& path);

/// Writes a whole trace as one file, such as a simulation's. Its messages may be in any order.
void write_trace(const std::filesystem::path& path, const Trace& trace);

/// Where an MPI rank writes when its job traces to `path`: rank 0 there, and rank 3 to `path.rank3`.
std::filesystem::path rank_file(const std::filesystem::path& path, int rank);

}  // namespace actorflow
