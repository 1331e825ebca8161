#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <vector>

#include "engine/trace/records.hpp"

namespace actorflow {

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
  /// A file was cut short or its writer was killed, and it was read as far as it goes.
  bool is_truncated = false;
};

/// Reads one file.
Trace read_trace(const std::filesystem::path& path);

/// Writes a whole trace as one file, such as a simulation's. Its messages may be in any order.
void write_trace(const std::filesystem::path& path, const Trace& trace);

/// Where an MPI rank writes when its job traces to `path`: rank 0 there, and rank 3 to `path.rank3`.
std::filesystem::path rank_file(const std::filesystem::path& path, int rank);

}  // namespace actorflow
