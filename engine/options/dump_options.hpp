#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace actorflow {

/// A set of iteration numbers. The default one holds them all.
class Iterations {
 public:
  /// Reads `all`, or numbers and inclusive ranges such as `0|5-8`.
  static Iterations parse(const std::string& text);

  bool contains(uint64_t iteration) const;
  const std::string& text() const { return text_; }

 private:
  std::string text_ = "all";
  std::vector<std::pair<uint64_t, uint64_t>> ranges_{{0, UINT64_MAX}};
};

// The first two have the numbers that `dump_mode` and `input_output` give them.
enum class DumpNodes : uint8_t { all, listed, marked };
enum class DumpPorts : uint8_t { both, inputs, outputs };
enum class DumpTrigger : uint8_t { always, overflow, failure };
enum class SavedData : uint8_t { tensor, statistic, full };

using Warn = std::function<void(const std::string&)>;
void print_warning(const std::string& text);

/// What to dump, and where. By default, every node's outputs in every iteration, written behind the run.
struct DumpOptions {
  std::filesystem::path path;
  /// By default, the stem of the model's file, or else the graph's name.
  std::string net_name;
  /// False dumps nothing, whatever the environment says.
  bool is_enabled = true;

  Iterations iterations;
  /// Added to the global step to give the iteration.
  uint64_t initial_iteration = 0;
  DumpNodes nodes = DumpNodes::all;
  /// The listed nodes: names, `name-regex(X)` or operator types.
  std::vector<std::string> kernels;
  /// The marked nodes, by name.
  std::set<std::string> marked;
  DumpPorts ports = DumpPorts::outputs;
  /// Whether to dump every fused node's members, recomputed, in its place.
  bool interior = false;
  bool constants = true;

  DumpTrigger trigger = DumpTrigger::always;
  /// The most overflowing nodes to dump, or 0 for all.
  uint64_t overflow_number = 0;

  SavedData saved_data = SavedData::tensor;
  std::vector<std::string> statistic_category{"max", "min", "l2norm"};
  /// False writes tensors as they are stored, in their negotiated dtype and layout.
  bool is_logical = true;
  /// How many of each tensor's first elements to write, if not all.
  std::optional<int64_t> sample;

  /// By default `$RANK_ID`, or else 0.
  std::optional<int> rank;
  /// The devices that dump, if not all do.
  std::optional<std::set<int64_t>> devices;
  int devices_per_host = 8;

  /// Whether a run returns only once its files are complete.
  bool is_synchronous = false;
  /// Whether to remove what the directory holds of the iterations to come, which is otherwise an error.
  bool overwrite = false;
  /// Once this much waits to be written, the run waits too.
  int64_t budget_bytes = 64 << 20;

  /// The text that these options were read from, if any.
  std::string configuration;
  Warn warn = print_warning;
  /// Called by a dump actor for each tensor's file that it has finished. It may block.
  std::function<void(const std::filesystem::path&)> on_file;

  bool saves_tensors() const { return saved_data != SavedData::statistic; }
  bool saves_statistics() const { return saved_data != SavedData::tensor; }
  bool saves_md5() const;
};

}  // namespace actorflow
