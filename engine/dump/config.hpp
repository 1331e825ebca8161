#pragma once

#include "engine/options/dump_options.hpp"

namespace actorflow {

/// Read MindSpore's dump configuration. An error names the key, its value and what is allowed. A `path`
/// that is given here takes the place of the configuration's.
DumpOptions parse_dump_config(const std::string& text, const std::filesystem::path& path = {},
                              const Warn& warn = print_warning);
DumpOptions read_dump_config(const std::filesystem::path& file, const std::filesystem::path& path = {},
                             const Warn& warn = print_warning);
/// The file that `MINDSPORE_DUMP_CONFIG` names, or an empty path.
std::filesystem::path default_dump_config();
/// The options as a configuration that reads back to them.
std::string dump_config_text(const DumpOptions& options);

SavedData saved_data_named(const std::string& name);
/// Fails unless a dump can be made with the options.
void check_dump_options(const DumpOptions& options);

}  // namespace actorflow
