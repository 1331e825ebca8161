#include "engine/dump/rank.hpp"

#include <charconv>
#include <nlohmann/json.hpp>

#include "engine/check.hpp"
#include "engine/environment.hpp"
#include "engine/files/file.hpp"

namespace actorflow {
namespace {

int parse_id(std::string_view what, const std::string& text) {
  int id = -1;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), id);
  check(error == std::errc{} && *rest == '\0' && id >= 0, "{} is '{}', but must be a whole number from 0 up",
        what, text);
  return id;
}

std::optional<int> device_in_table(const std::string& text, int rank) {
  const auto id_of = [](const nlohmann::json& device, const char* key) {
    const auto& value = device.at(key);
    return parse_id(key, value.is_number() ? value.dump() : value.get<std::string>());
  };
  const auto table = nlohmann::json::parse(text);
  for (const auto& server : table.at("server_list")) {
    for (const auto& device : server.at("device")) {
      if (id_of(device, "rank_id") == rank) return id_of(device, "device_id");
    }
  }
  return std::nullopt;
}

}  // namespace

RankInfo rank_info(const DumpOptions& options) {
  const std::string id = environment("RANK_ID");
  RankInfo info{options.rank ? *options.rank : id.empty() ? 0 : parse_id("RANK_ID", id)};
  info.device = info.rank % options.devices_per_host;
  std::string path = environment("MINDSPORE_HCCL_CONFIG_PATH");
  if (path.empty()) path = environment("RANK_TABLE_FILE");
  if (path.empty()) return info;
  info.table = read_whole_file(path);
  info.device = in_context([&] { return fmt::format("rank table '{}'", path); },
                           [&] { return device_in_table(*info.table, info.rank).value_or(info.device); });
  return info;
}

}  // namespace actorflow
