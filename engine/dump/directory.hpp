#pragma once

#include <mutex>

#include "engine/dump/options.hpp"
#include "engine/dump/rank.hpp"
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
  /// Fails if it holds a selected iteration from `first` on, unless told to overwrite.
  Directory(const DumpOptions& options, const DumpedModel& model, const RankInfo& rank, uint64_t first);

  /// Writes the metadata and the order of the nodes, over those of any earlier dump.
  void describe(const DumpOptions& options, const DumpedModel& model, const RankInfo& rank) const;

  std::filesystem::path constants() const { return graph_ / "constants"; }
  std::filesystem::path iteration(uint64_t number) const { return graph_ / std::to_string(number); }

  /// Lists the selected iterations before `end` in the global execution order. Thread-safe.
  void list_runs(uint64_t end);

 private:
  void make_room(const DumpOptions& options) const;
  void keep_earlier_runs() const;

  std::filesystem::path root_, graph_, runs_;
  Iterations iterations_;
  std::mutex mutex_;
  uint64_t next_run_;
};

void remove_folder(const std::filesystem::path& path);
/// Writes a finished file of a dump.
void write_text(const std::filesystem::path& path, std::string_view text);

}  // namespace actorflow
