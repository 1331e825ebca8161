// The line of a fused node's explanation that names its members' modules. A trace keeps the explanation, and
// so the profiler can read them back.
#pragma once

#include <ranges>
#include <set>
#include <string>

#include "engine/check.hpp"

namespace actorflow {

inline constexpr std::string_view fused_modules_lead = "\nIt also does the work of ";

/// To follow a line that has no newline yet.
inline std::string fused_modules_line(const std::set<std::string>& modules) {
  return modules.empty() ? "" : fmt::format("{}{}.", fused_modules_lead, fmt::join(modules, ", "));
}

inline std::set<std::string> fused_modules_in(std::string_view explanation) {
  const size_t start = explanation.find(fused_modules_lead);
  if (start == std::string_view::npos) return {};
  const std::string_view rest = explanation.substr(start + fused_modules_lead.size());
  std::set<std::string> modules;
  for (const auto module : std::views::split(rest.substr(0, rest.find(".\n")), std::string_view(", ")))
    modules.emplace(module.begin(), module.end());
  return modules;
}

}  // namespace actorflow
