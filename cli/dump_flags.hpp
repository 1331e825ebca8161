#pragma once

#include <CLI/App.hpp>

#include "engine/options/dump_options.hpp"

namespace actorflow::cli {

/// The flags that ask for a dump. Each changes what the configuration says, if there is one.
class DumpFlags {
 public:
  void add_to(CLI::App& command);
  /// Switched off where nothing asks for a dump, or the command runs no model.
  DumpOptions options() const;

 private:
  const CLI::App* group_ = nullptr;
  std::filesystem::path config_, directory_;
  std::optional<std::string> iterations_, saved_data_;
  std::vector<std::string> nodes_;
  std::optional<int> budget_mib_;
  bool inputs_ = false, interior_ = false, no_constants_ = false, overflow_ = false, overwrite_ = false;
};

}  // namespace actorflow::cli
