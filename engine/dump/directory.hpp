#pragma once

#include <mutex>

#include "engine/dump/rank.hpp"
#include "engine/options/dump_options.hpp"
#include "engine/plan/plan.hpp"

namespace actorflow {

/// What a dump says about the model, besides its plan.
struct DumpedModel {
  std::shared_ptr<const Plan> plan;
  /// Empty unless it was loaded from a file.
  std::filesystem::path file;
  int graph_id = 0;
  std::string engine_version;
};

/// The part of a dump's directory that belongs to one graph on one rank.
class Directory {
 public:
  /// Fails if another process dumps there, or if it holds a selected iteration from `first` on and is not to
  /// be overwritten.
  Directory(const DumpOptions& options, const DumpedModel& model, const RankInfo& rank, uint64_t first);

  /// Has `open` remove a folder of an earlier dump. Fails if an input is in it.
  void discard(const std::filesystem::path& folder);
  bool holds_earlier_dump() const;
  /// The first time, removes what was discarded, and writes the metadata and the order of the nodes over
  /// those of any earlier dump.
  void open(const DumpOptions& options, const DumpedModel& model, const RankInfo& rank);

  std::filesystem::path constants() const { return graph_ / "constants"; }
  std::filesystem::path iteration(uint64_t number) const { return graph_ / std::to_string(number); }

  /// Lists the selected iterations before `end` in the global execution order. Thread-safe.
  void list_runs(uint64_t end);

 private:
  void make_room(const DumpOptions& options);
  void keep_earlier_runs() const;

  std::filesystem::path root_, graph_, runs_;
  Iterations iterations_;
  std::mutex mutex_;
  uint64_t next_run_;
  std::shared_ptr<void> lock_;
  std::vector<std::filesystem::path> discarded_;
  bool is_open_ = false;
};

/// Writes a finished file of a dump.
void write_text(const std::filesystem::path& path, std::string_view text);

}  // namespace actorflow
