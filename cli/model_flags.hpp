#pragma once

#include <CLI/App.hpp>

#include "api/engine.hpp"
#include "cli/dump_flags.hpp"
#include "cli/input_files.hpp"
#include "cli/option_flags.hpp"

namespace actorflow::cli {

/// The flags of every command that loads a model.
class ModelFlags {
 public:
  void add_to(CLI::App& command);
  /// For commands that also run it. With `are_positional`, inputs may also follow the model with no flag.
  void add_inputs_to(CLI::App& command, bool are_positional = false);

  const EngineOptions& engine_options() const { return engine_; }
  /// Make it after reading the other inputs, so that its trace is checked against them.
  Engine engine() const { return Engine(engine_); }
  ModelOptions options() const;
  GivenInputs read_inputs() const;
  Overrides read_overrides() const;

  bool json = false;

 private:
  EngineOptions engine_;
  ModelOptions options_;
  DumpFlags dump_;
  std::vector<std::string> inputs_, bare_inputs_, initializers_;
  bool offline_ = false;
};

/// Plans a model, and meanwhile says so on a terminal.
Model load_model(const Engine& engine, const std::filesystem::path& path, const ModelOptions& options,
                 const Overrides& overrides = {});

/// Fills in the inputs that are not given, and says so on standard error.
Inputs fill_inputs(const Model& model, const Inputs& given, uint64_t seed);

}  // namespace actorflow::cli
