#include "engine/onnx/model_info.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/check.hpp"

namespace actorflow {
namespace {

using InfoJson = nlohmann::ordered_json;

// Each size is a number, a name or null.
InfoJson shape_json(const DeclaredPort& port) {
  if (!port.shape) return nullptr;
  InfoJson sizes = InfoJson::array();
  for (size_t axis = 0; int64_t size : *port.shape) {
    const std::string& name = port.size_names[axis++];
    sizes.push_back(size >= 0 ? InfoJson(size) : name.empty() ? InfoJson() : InfoJson(name));
  }
  return sizes;
}

InfoJson ports_json(const std::vector<DeclaredPort>& ports) {
  InfoJson list = InfoJson::array();
  for (const DeclaredPort& port : ports)
    list.push_back({{"name", port.name}, {"type", port.type}, {"shape", shape_json(port)}});
  return list;
}

// A tensor reads as it does in the other commands: `float32[batch, 3]`.
std::string type_text(const DeclaredPort& port) {
  std::string element;
  if (!RE2::FullMatch(port.type, R"(tensor\((\w+)\))", &element)) return port.type;
  element = element == "float" ? "float32" : element == "double" ? "float64" : element;
  if (!port.shape) return element + "[...]";
  std::vector<std::string> sizes;
  for (const InfoJson& size : shape_json(port))
    sizes.push_back(size.is_string() ? size.get<std::string>() : size.is_null() ? "?" : size.dump());
  return fmt::format("{}[{}]", element, fmt::join(sizes, ", "));
}

// Metadata may be a whole vocabulary, and may hold what a terminal would obey.
std::string one_line(std::string text) {
  constexpr size_t max_length = 100;
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' '; }, ' ');
  if (text.size() <= max_length) return text;
  size_t end = max_length;
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;  // Not inside a UTF-8 character.
  return text.substr(0, end) + "...";
}

using Pairs = std::vector<std::pair<std::string, std::string>>;

std::string section(std::string_view title, const Pairs& rows) {
  if (rows.empty()) return "";
  size_t width = 0;
  for (const auto& [name, value] : rows) width = std::max(width, one_line(name).size());
  std::string text = fmt::format("{}\n", title);
  for (const auto& [name, value] : rows)
    text += fmt::format("  {:<{}}  {}\n", one_line(name), width, one_line(value));
  return text;
}

Pairs port_rows(const std::vector<DeclaredPort>& ports) {
  Pairs rows;
  for (const DeclaredPort& port : ports) rows.emplace_back(port.name, type_text(port));
  return rows;
}

Pairs operator_rows(const std::map<std::string, int64_t>& operators) {
  std::vector<std::pair<std::string, int64_t>> counts(operators.begin(), operators.end());
  std::ranges::stable_sort(counts, std::greater{}, [](const auto& entry) { return entry.second; });
  Pairs rows;
  for (const auto& [op, count] : counts) rows.emplace_back(op, std::to_string(count));
  return rows;
}

int64_t total_nodes(const ModelInfo& info) {
  int64_t total = 0;
  for (const auto& [op, count] : info.operators) total += count;
  return total;
}

Pairs model_rows(const ModelInfo& info) {
  std::vector<std::string> opsets;
  opsets.reserve(info.opsets.size());
  for (const auto& [domain, version] : info.opsets) opsets.push_back(fmt::format("{} {}", domain, version));
  const auto bytes = static_cast<double>(info.weight_bytes);
  Pairs rows{
      {"graph", info.graph_name},
      {"producer", info.producer_name + (info.producer_version.empty() ? "" : " ") + info.producer_version},
      {"domain", info.domain},
      {"version", info.model_version ? std::to_string(*info.model_version) : ""},
      {"description", info.description},
      {"opsets", fmt::format("{}", fmt::join(opsets, ", "))},
      {"nodes", std::to_string(total_nodes(info))},
      {"parameters",
       fmt::format("{}, in {:.1f} {}", info.parameters, bytes / (bytes < 0x1p20 ? 0x1p10 : 0x1p20),
                   bytes < 0x1p20 ? "KiB" : "MiB")}};
  std::erase_if(rows, [](const auto& row) { return row.second.empty(); });
  return rows;
}

}  // namespace

std::string ModelInfo::table() const {
  return section("Model", model_rows(*this)) + section("Inputs", port_rows(inputs)) +
         section("Initializers that can be overridden", port_rows(overridable_initializers)) +
         section("Outputs", port_rows(outputs)) + section("Operators", operator_rows(operators)) +
         section("Metadata", {metadata.begin(), metadata.end()}) +
         (problem.empty() ? "" : fmt::format("It cannot be loaded: {}\n", problem));
}

std::string ModelInfo::json() const {
  const InfoJson object{{"graph_name", graph_name},
                        {"producer_name", producer_name},
                        {"producer_version", producer_version},
                        {"domain", domain},
                        {"model_version", model_version ? InfoJson(*model_version) : InfoJson()},
                        {"description", description},
                        {"graph_description", graph_description},
                        {"ir_version", ir_version},
                        {"opsets", opsets},
                        {"metadata", metadata},
                        {"inputs", ports_json(inputs)},
                        {"outputs", ports_json(outputs)},
                        {"overridable_initializers", ports_json(overridable_initializers)},
                        {"initializers", initializers},
                        {"operators", operators},
                        {"nodes", total_nodes(*this)},
                        {"parameters", parameters},
                        {"weight_bytes", weight_bytes},
                        {"problem", problem.empty() ? InfoJson() : InfoJson(problem)}};
  return object.dump(2, ' ', false, InfoJson::error_handler_t::replace);
}

}  // namespace actorflow
