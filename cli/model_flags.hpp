#pragma once

#include <CLI/App.hpp>

#include "api/engine.hpp"
#include "cli/dump_flags.hpp"
#include "cli/option_flags.hpp"

namespace actorflow::cli {

/// The flags of every command that loads a model.
class ModelFlags {
 public:
  void add_to(CLI::App& command);
  /// For commands that also run it.
  void add_inputs_to(CLI::App& command);

  const EngineOptions& engine_options() const { return engine_; }
  /// Make it after reading the other inputs, so that its trace is checked against them.
  Engine engine() const { return Engine(engine_); }
  ModelOptions options() const;
  Inputs read_inputs() const;

  bool json = false;

 private:
  EngineOptions engine_;
  ModelOptions options_;
  DumpFlags dump_;
  std::vector<std::string> inputs_;
  bool offline_ = false;
};

/// NPY has no 4-bit types, so this narrows the int8 and uint8 that stand for them.
Inputs with_nibbles(const Model& model, Inputs inputs);

/// Fills in the inputs that are not given, and says so on standard error.
Inputs fill_inputs(const Model& model, const Inputs& given, uint64_t seed);

}  // namespace actorflow::cli
