// MindSpore's dump configuration, from release 1.0 to 2.x, with a block for what only actorflow has.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/check.hpp"
#include "engine/dump/config.hpp"
#include "engine/dump/selection.hpp"
#include "engine/dump/tables.hpp"
#include "engine/environment.hpp"
#include "engine/files/file.hpp"

namespace actorflow {
namespace {

using Json = nlohmann::ordered_json;
using Texts = std::vector<std::string>;

constexpr int max_depth = 16;
const Texts saved_data_names{"tensor", "statistic", "full"};

std::string text_of(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// One object of the file. It remembers which keys were asked for, so that it can warn of the others.
class Block {
 public:
  Block(std::string name, Json object) : name_(std::move(name)), object_(std::move(object)) {
    check(object_.is_object(), "{} is {}, but must be an object", name_, text_of(object_));
  }

  bool has(const std::string& key) const { return object_.contains(key); }

  Json get(const std::string& key, const Json& fallback) {
    asked_.insert(key);
    return object_.value(key, fallback);
  }

  void require(bool holds, const std::string& key, std::string_view allowed) const {
    if (!holds) fail("{}.{} is {}, but must be {}", name_, key, text_of(object_.at(key)), allowed);
  }

  Block block(const std::string& key) { return {key, get(key, Json::object())}; }

  int64_t number(const std::string& key, int64_t most = INT64_MAX, int64_t fallback = 0) {
    const Json value = get(key, fallback);
    require(
        is_count(value) && value <= most, key,
        most == INT64_MAX ? "a whole number from 0 up" : fmt::format("a whole number from 0 to {}", most));
    return value;
  }

  bool flag(const std::string& key, bool fallback = false) {
    const Json value = get(key, fallback);
    require(value.is_boolean(), key, "true or false");
    return value;
  }

  std::string text(const std::string& key) {
    const Json value = get(key, "");
    require(is_text(value), key, "a string");
    return value;
  }

  size_t choice(const std::string& key, const Texts& allowed) {
    const Json value = get(key, allowed[0]);
    const auto found = std::ranges::find(allowed, value.is_string() ? value.get<std::string>() : "");
    require(found != allowed.end(), key, fmt::format("one of {}", allowed));
    return found - allowed.begin();
  }

  /// The entries in order, each once.
  template <class T>
  std::vector<T> list(const std::string& key, const Warn& warn, const std::vector<T>& fallback = {}) {
    constexpr bool of_texts = std::is_same_v<T, std::string>;
    const Json value = get(key, fallback);
    require(value.is_array() && std::all_of(value.begin(), value.end(), of_texts ? is_text : is_count), key,
            of_texts ? "a list of strings" : "a list of whole numbers from 0 up");
    std::vector<T> entries;
    for (std::set<T> seen; const Json& entry : value) {
      if (of_texts && entry == Json("")) continue;
      if (seen.insert(entry.get<T>()).second) {
        entries.push_back(entry.get<T>());
      } else {
        warn(fmt::format("{}.{} lists {} more than once", name_, key, text_of(entry)));
      }
    }
    return entries;
  }

  void warn_of_the_rest(const Warn& warn) const {
    for (const auto& [key, value] : object_.items()) {
      if (!asked_.contains(key))
        warn(fmt::format("'{}' in {} has no meaning here, and is ignored", key, name_));
    }
  }

 private:
  static bool is_count(const Json& value) { return value.is_number_integer() && value.get<int64_t>() >= 0; }
  static bool is_text(const Json& value) {
    return value.is_string() && value.get_ref<const std::string&>().find('\0') == std::string::npos;
  }

  std::string name_;
  Json object_;
  std::set<std::string> asked_;
};

Json parse_json(const std::string& text) {
  const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
    check(depth <= max_depth, "it is nested too deeply");
    return true;
  };
  try {
    return Json::parse(text, limit_depth, true, true);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail("it is not JSON in UTF-8:{}", reason.substr(reason.find(']') + 1));
  }
}

Iterations read_iterations(Block& common) {
  const Json value = common.get("iteration", "all");
  if (value.is_number_integer() && value == 0) return {};  // So the oldest files say "all".
  common.require(value.is_string(), "iteration",
                 R"(a string such as "all" or "0|5-8", since a number other than 0 is ambiguous)");
  return Iterations::parse(value);
}

DumpTrigger read_trigger(Block& block) {
  const int64_t mode = block.number("op_debug_mode", 4);
  return mode == 0 ? DumpTrigger::always : mode == 4 ? DumpTrigger::failure : DumpTrigger::overflow;
}

void read_common(Block common, DumpOptions& options) {
  options.path = common.text("path");
  options.net_name = common.text("net_name");
  options.nodes = static_cast<DumpNodes>(common.number("dump_mode", 2));
  common.get("kernels", {});
  if (options.nodes == DumpNodes::listed) options.kernels = common.list<std::string>("kernels", options.warn);
  options.iterations = read_iterations(common);
  options.initial_iteration = common.number("initial_iteration");
  options.ports = static_cast<DumpPorts>(common.number("input_output", 2));
  const auto devices = common.list<int64_t>("support_device", options.warn);
  if (common.has("support_device")) options.devices.emplace(devices.begin(), devices.end());
  options.trigger = read_trigger(common);
  options.overflow_number = common.number("overflow_number");
  options.saved_data = static_cast<SavedData>(common.choice("saved_data", saved_data_names));
  options.statistic_category = common.list("statistic_category", options.warn, options.statistic_category);
  if (common.choice("file_format", {"npy", "bin"}) != 0)
    options.warn(R"(file_format is "bin", but the files are always npy)");
  common.warn_of_the_rest(options.warn);
}

void read_e2e(Block e2e, DumpOptions& options) {
  options.is_synchronous = e2e.flag("enable");
  options.is_logical = e2e.flag("trans_flag", true);
  const int64_t count = e2e.number("sample_num", INT64_MAX, 100);
  if (e2e.number("sample_mode", 1) == 1) options.sample = count;
  e2e.warn_of_the_rest(options.warn);
}

void read_legacy(Block legacy, DumpOptions& options) {
  options.is_enabled = legacy.flag("enable") || options.is_synchronous;
  if (const DumpTrigger trigger = read_trigger(legacy); trigger != DumpTrigger::always)
    options.trigger = trigger;
  if (!options.is_enabled)
    options.warn("neither e2e_dump_settings nor async_dump_settings is enabled, so nothing is dumped");
  legacy.warn_of_the_rest(options.warn);
}

void read_own(Block own, DumpOptions& options) {
  const auto marked = own.list<std::string>("marked", options.warn);
  options.marked = {marked.begin(), marked.end()};
  options.interior = own.flag("interior");
  options.constants = own.flag("constants", true);
  options.overwrite = own.flag("overwrite");
  options.budget_bytes = own.number("budget_bytes", INT64_MAX, options.budget_bytes);
  options.devices_per_host =
      static_cast<int>(own.number("devices_per_host", INT32_MAX, options.devices_per_host));
  own.warn_of_the_rest(options.warn);
}

}  // namespace

DumpOptions parse_dump_config(const std::string& text, const std::filesystem::path& path, const Warn& warn) {
  DumpOptions options{.configuration = text, .warn = warn};
  Block root("the configuration", parse_json(text));
  check(root.has("common_dump_settings"), "it has no block common_dump_settings");
  read_common(root.block("common_dump_settings"), options);
  read_e2e(root.block("e2e_dump_settings"), options);
  if (root.has("async_dump_settings")) read_legacy(root.block("async_dump_settings"), options);
  read_own(root.block("actorflow_dump_settings"), options);
  root.warn_of_the_rest(warn);

  if (!path.empty()) options.path = path;
  if (const std::filesystem::path base = environment("MS_DIAGNOSTIC_DATA_PATH");
      options.path.empty() && !base.empty())
    options.path = base / "debug_dump";
  if (options.is_enabled) check_dump_options(options);
  return options;
}

DumpOptions read_dump_config(const std::filesystem::path& file, const std::filesystem::path& path,
                             const Warn& warn) {
  const std::string text = read_whole_file(file);
  return in_context([&] { return fmt::format("dump configuration '{}'", file.string()); },
                    [&] { return parse_dump_config(text, path, warn); });
}

std::filesystem::path default_dump_config() { return environment("MINDSPORE_DUMP_CONFIG"); }

std::string dump_config_text(const DumpOptions& options) {
  Json common{{"dump_mode", options.nodes},
              {"path", options.path.string()},
              {"net_name", options.net_name},
              {"iteration", options.iterations.text()},
              {"initial_iteration", options.initial_iteration},
              {"input_output", options.ports},
              {"kernels", options.kernels},
              {"op_debug_mode", std::array{0, 3, 4}[static_cast<size_t>(options.trigger)]},
              {"overflow_number", options.overflow_number},
              {"saved_data", saved_data_names[static_cast<size_t>(options.saved_data)]},
              {"statistic_category", options.statistic_category}};
  if (options.devices) common["support_device"] = *options.devices;
  const Json e2e{{"enable", options.is_synchronous},
                 {"trans_flag", options.is_logical},
                 {"sample_mode", options.sample ? 1 : 0},
                 {"sample_num", options.sample.value_or(100)}};
  const Json own{{"marked", options.marked},
                 {"interior", options.interior},
                 {"constants", options.constants},
                 {"overwrite", options.overwrite},
                 {"budget_bytes", options.budget_bytes},
                 {"devices_per_host", options.devices_per_host}};
  return text_of(
             {{"common_dump_settings", common}, {"e2e_dump_settings", e2e}, {"actorflow_dump_settings", own}},
             2) +
         "\n";
}

SavedData saved_data_named(const std::string& name) {
  return static_cast<SavedData>(Block("dump", {{"saved_data", name}}).choice("saved_data", saved_data_names));
}

void check_dump_options(const DumpOptions& options) {
  check(!options.path.empty(), "a dump needs a path: give one, or set MS_DIAGNOSTIC_DATA_PATH");
  const std::string& name = options.net_name;
  check(name != "." && name != ".." && name.size() <= max_file_name &&
            name.find_first_of(std::string_view("/\\\0", 3)) == std::string::npos,
        R"(net_name is "{}", but must be the name of one directory)", name);
  check(options.sample.value_or(1) > 0, "sample_num is {}, but must be at least 1",
        options.sample.value_or(1));
  check(options.budget_bytes > 0, "budget_bytes is {}, but must be at least 1", options.budget_bytes);
  check(options.devices_per_host > 0, "devices_per_host is {}, but must be at least 1",
        options.devices_per_host);
  check_statistic_categories(options.statistic_category);
  if (options.nodes == DumpNodes::listed) check_kernel_patterns(options.kernels);
}

}  // namespace actorflow
