#include "engine/plan/tuning_notes.hpp"

#include <nlohmann/json.hpp>

namespace actorflow {
namespace {

using nlohmann::json;

constexpr const char* notes_key = "actorflow.tuning";

}  // namespace

void set_tuning_notes(Graph& graph, const std::map<std::string, std::string>& notes) {
  graph.metadata[notes_key] = json(notes).dump(-1, ' ', false, json::error_handler_t::replace);
}

bool has_tuning_notes(const Graph& graph) { return graph.metadata.contains(notes_key); }

std::string tuning_note(const Graph& graph, const std::string& node) {
  if (!has_tuning_notes(graph)) return "";
  const json notes = json::parse(graph.metadata.at(notes_key), nullptr, false);
  const auto note = notes.find(node);
  return note != notes.end() && note->is_string() ? note->get<std::string>() : "";
}

}  // namespace actorflow
