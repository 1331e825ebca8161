#pragma once

#include <atomic>
#include <mutex>

#include "engine/dump/manifest.hpp"
#include "engine/options/dump_options.hpp"

namespace actorflow {

/// A tensor on its way to a folder.
struct Capture {
  Record record;
  /// Memory that nothing else will change. There is none where the statistics are all that is needed.
  Tensor data;
};
using Captures = std::vector<Capture>;

/// What the captures keep in memory.
int64_t held_bytes(const Captures& captures);

/// A time in microseconds that this process has not given out before, so that no two files share a name.
int64_t unique_timestamp();

/// The files of one iteration, or of the constants. Nothing is created until there is something to write.
/// Thread-safe.
class Folder {
 public:
  /// The manifest has the records of what the folder holds already.
  Folder(std::filesystem::path path, Manifest manifest, const DumpOptions& options, int runs = 1);

  /// Returns whether it was the last of the runs that share the folder, as micro-batches do.
  bool end_run() { return --runs_left_ == 0; }

  /// Takes a record that needs no file.
  void add(Record record);
  void write(Capture capture);
  /// Keeps one node's captures until the run is over and it is known which nodes came first.
  void hold(Captures captures);
  /// What has been added or held.
  int64_t bytes_in_memory();

  void mark_incomplete() { is_complete_ = false; }
  /// Writes what was held, as far as `allowance` goes, and then the tables and the manifest.
  void seal(std::atomic<int64_t>& allowance);

 private:
  void create();

  std::filesystem::path path_;
  const DumpOptions& options_;
  std::mutex mutex_, creation_mutex_;
  bool exists_;
  Manifest manifest_;
  std::vector<Captures> held_;
  std::atomic<bool> is_complete_ = true;
  std::atomic<int> runs_left_;
};

}  // namespace actorflow
