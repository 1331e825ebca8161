#include "engine/tune/report.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "engine/check.hpp"

namespace actorflow {

std::string TuningReport::counts() const {
  std::vector<std::string> parts;
  for (DType dtype : {DType::int8, DType::bfloat16, DType::float32}) {
    const auto count = std::ranges::count(nodes, dtype, &Entry::dtype);
    const std::string_view noun = !parts.empty() ? "" : count == 1 ? " node" : " nodes";
    if (count > 0) parts.push_back(fmt::format("{}{} in {}", count, noun, dtype));
  }
  return parts.empty() ? "no nodes with weights" : fmt::format("{}", fmt::join(parts, ", "));
}

std::string TuningReport::table() const {
  size_t name_width = 4, op_width = 2;
  for (const Entry& node : nodes) {
    name_width = std::max(name_width, node.name.size());
    op_width = std::max(op_width, node.op.size());
  }
  std::string text;
  const auto add_row = [&](std::string_view name, std::string_view op, std::string_view dtype,
                           std::string_view block, std::string_view alone, std::string_view share) {
    text += fmt::format("{:<{}}  {:<{}}  {:<8}  {:>5}  {:>11}  {:>6}\n", name, name_width, op, op_width,
                        dtype, block, alone, share);
  };
  add_row("node", "op", "dtype", "block", "error alone", "share");
  for (const Entry& node : nodes) {
    add_row(node.name, node.op, format_as(node.dtype),
            node.block_size == 0 ? "" : std::to_string(node.block_size), fmt::format("{:.2g}", node.error),
            fmt::format("{:.1f}%", 100 * node.share));
  }
  return text +
         fmt::format(
             "\nChosen: {}. Estimated speed: {:.2f}x that of float32.\n"
             "Error: {:.3g} on the {} samples set aside, and {:.3g} on the other {}. The tolerance is {}.\n",
             counts(), estimated_speedup, error, samples_set_aside, calibration_error,
             samples - samples_set_aside, tolerance);
}

std::string TuningReport::json() const {
  using Json = nlohmann::ordered_json;
  Json list = Json::array();
  for (const Entry& node : nodes) {
    list.push_back({{"name", node.name},
                    {"op", node.op},
                    {"dtype", format_as(node.dtype)},
                    {"block_size", node.block_size == 0 ? Json() : Json(node.block_size)},
                    {"error", node.error},
                    {"share", node.share}});
  }
  const Json object{{"error", error},
                    {"calibration_error", calibration_error},
                    {"tolerance", tolerance},
                    {"estimated_speedup", estimated_speedup},
                    {"samples", samples},
                    {"samples_set_aside", samples_set_aside},
                    {"warning", warning.empty() ? Json() : Json(warning)},
                    {"nodes", list}};
  return object.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace actorflow
