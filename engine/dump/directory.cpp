#include "engine/dump/directory.hpp"

#include <charconv>
#include <nlohmann/json.hpp>
#include <sstream>

#include "engine/check.hpp"
#include "engine/dump/config.hpp"
#include "engine/dump/manifest.hpp"
#include "engine/dump/tables.hpp"
#include "engine/files/file.hpp"
#include "engine/files/folders.hpp"
#include "engine/files/inputs.hpp"
#include "engine/files/output.hpp"

namespace actorflow {
namespace {

namespace fs = std::filesystem;

// The release of MindSpore whose layout this is.
constexpr std::string_view layout_version = "2.4.0";

std::optional<uint64_t> number_in(const std::string& text) {
  uint64_t number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && *rest == '\0' ? std::optional(number) : std::nullopt;
}

void write_metadata(const fs::path& folder, const DumpOptions& options, const DumpedModel& model,
                    const RankInfo& rank) {
  make_folder(folder);
  write_text(folder / "data_dump.json",
             options.configuration.empty() ? dump_config_text(options) : options.configuration);
  const nlohmann::ordered_json config{
      {"device_target", model.plan->options.target == Target::cube ? "Ascend" : "CPU"},
      {"ms_version", layout_version},
      {"actorflow_version", model.engine_version}};
  write_text(folder / "config.json", config.dump() + "\n");
  if (rank.table) write_text(folder / "hccl.json", *rank.table);
}

std::string node_order(const Plan& plan) {
  std::string text = "NodeExecutionOrder-FullNameWithScope\n";
  for (NodeId id : plan.order) {
    if (id != plan.graph.input_node() && id != plan.graph.output_node())
      text += csv_field(plan.graph.node(id).name) + '\n';
  }
  return text;
}

// It keeps out other processes only, since a model's next dump may start before its last one is destroyed.
std::shared_ptr<void> share_lock(const fs::path& folder) {
  struct Locks {
    std::mutex mutex;
    std::map<fs::path, std::pair<Descriptor, int>> with_holders;
  };
  static auto* const locks = new Locks;
  make_folder(folder);
  const std::lock_guard guard(locks->mutex);
  auto entry = locks->with_holders.find(fs::canonical(folder));
  if (entry == locks->with_holders.end())
    entry = locks->with_holders.try_emplace(fs::canonical(folder), lock_folder(folder), 0).first;
  ++entry->second.second;
  return {nullptr, [entry](void*) {
            const std::lock_guard guard(locks->mutex);
            if (--entry->second.second == 0) locks->with_holders.erase(entry);
          }};
}

}  // namespace

Directory::Directory(const DumpOptions& options, const DumpedModel& model, const RankInfo& rank,
                     uint64_t first)
    : root_(fs::absolute(options.path) / fmt::format("rank_{}", rank.rank)),
      graph_(root_ / options.net_name / std::to_string(model.graph_id)),
      runs_(root_ / fmt::format("execution_order/ms_global_execution_order_graph_{}.csv", model.graph_id)),
      iterations_(options.iterations),
      next_run_(first),
      lock_(share_lock(graph_)) {
  make_room(options);
}

void Directory::discard(const fs::path& folder) {
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, missing)) {
    if (entry.path().filename() != manifest_name) check_not_input(entry);  // The dump itself has read that.
  }
  discarded_.push_back(folder);
}

bool Directory::holds_earlier_dump() const { return !discarded_.empty() || fs::exists(runs_); }

void Directory::open(const DumpOptions& options, const DumpedModel& model, const RankInfo& rank) {
  if (is_open_) return;
  for (const fs::path& folder : discarded_) {
    std::error_code error;
    fs::remove_all(folder, error);
    check(!error, "cannot remove '{}': {}", folder.string(), error.message());
  }
  write_metadata(root_ / ".dump_metadata", options, model, rank);
  make_folder(runs_.parent_path());
  write_text(runs_.parent_path() / fmt::format("ms_execution_order_graph_{}.csv", model.graph_id),
             node_order(*model.plan));
  keep_earlier_runs();
  is_open_ = true;
}

void Directory::make_room(const DumpOptions& options) {
  std::set<uint64_t> taken;
  for (const fs::directory_entry& entry : fs::directory_iterator(graph_)) {
    const auto number = number_in(entry.path().filename());
    if (number && *number >= next_run_ && options.iterations.contains(*number)) taken.insert(*number);
  }
  for (uint64_t number : taken) {
    check(options.overwrite,
          "'{}' already holds iteration {}; dump somewhere else, or ask to overwrite it (--dump-overwrite)",
          graph_.string(), number);
    discard(iteration(number));
  }
}

void Directory::keep_earlier_runs() const {
  std::string kept;
  std::istringstream lines(fs::exists(runs_) ? read_whole_file(runs_) : "");
  for (std::string line; std::getline(lines, line);) {
    if (number_in(line).value_or(UINT64_MAX) < next_run_) kept += line + '\n';
  }
  write_text(runs_, kept);
}

void Directory::list_runs(uint64_t end) {
  const std::lock_guard lock(mutex_);
  std::string lines;
  for (; next_run_ < end; ++next_run_) {
    if (iterations_.contains(next_run_)) lines += std::to_string(next_run_) + '\n';
  }
  if (lines.empty()) return;
  // The one file that grows, since writing it anew would take longer with each iteration.
  std::error_code ignored;
  fs::permissions(runs_, fs::perms::owner_write, fs::perm_options::add, ignored);
  File::append(runs_).write(lines);
  fs::permissions(runs_, fs::perms::owner_write, fs::perm_options::remove, ignored);
}

void write_text(const fs::path& path, std::string_view text) {
  write_whole_file(path, text, OutputKind::dump);
}

}  // namespace actorflow
