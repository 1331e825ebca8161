// What the writers of reports, pages and Chrome traces share.
#pragma once

#include <nlohmann/json.hpp>

#include "engine/profile/tables.hpp"

namespace actorflow {

/// It keeps its keys in the order in which they were written.
using ReportJson = nlohmann::ordered_json;

/// With at most so many rows in each table.
ReportJson report_json(const ProfileTables& report, size_t max_rows = SIZE_MAX);

/// Bytes that are not UTF-8, as a node's name may have, are replaced.
inline std::string json_text(const ReportJson& json, int indent = -1) {
  return json.dump(indent, ' ', false, ReportJson::error_handler_t::replace);
}

}  // namespace actorflow
