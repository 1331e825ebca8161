#include "cli/model_flags.hpp"

#include <CLI/ExtraValidators.hpp>

#include "cli/status_line.hpp"
#include "engine/check.hpp"
#include "engine/files/notes.hpp"
#include "engine/options/model_option_table.hpp"

namespace actorflow::cli {

void ModelFlags::add_to(CLI::App& command) {
  command
      .add_option("--threads", engine_.threads, "Threads that work at once (default: the cores available)")
      ->type_name("N");
  for_each_model_option(options_, OptionFlags(command));
  command.add_flag("--offline", offline_, "Add no global step variable");
  command.add_option("--trace", engine_.trace, "Record every message")->type_name("FILE");
  command.add_option("--trace-steps", engine_.trace_steps, "Record only these global steps")
      ->type_name("0|5-8")
      ->needs("--trace");
  command.add_flag("--json", json, "Print the result as one JSON object");
}

void ModelFlags::add_inputs_to(CLI::App& command, bool are_positional) {
  if (are_positional)
    command.add_option("inputs", bare_inputs_, "The same as --input")->type_name("[NAME=]FILE");
  add_repeatable(command, "-i,--input", inputs_, "[NAME=]FILE",
                 "An .npy, .npz or .pb file, a test_data_set folder, or - for standard input");
  add_repeatable(command, "--initializer", initializers_, "NAME=FILE",
                 "A value in place of one of the model's initializers");
  command
      .add_option("--memory-limit", engine_.memory_limit,
                  "The most memory for weights and runs, such as 2GiB")
      ->transform(CLI::AsSizeValue(true))
      ->type_name("SIZE");
  dump_.add_to(command);
}

ModelOptions ModelFlags::options() const {
  ModelOptions options = options_;
  if (offline_) options.graph_options["ge.runFlag"] = "0";
  options.dump = std::make_shared<const DumpOptions>(dump_.options());
  return options;
}

GivenInputs ModelFlags::read_inputs() const {
  Texts sources = bare_inputs_;
  sources.insert(sources.end(), inputs_.begin(), inputs_.end());
  return GivenInputs(sources);
}

Overrides ModelFlags::read_overrides() const {
  by_name(initializers_, "NAME=FILE", false);
  return {.initializers = GivenInputs(initializers_).named()};
}

Model load_model(const Engine& engine, const std::filesystem::path& path, const ModelOptions& options,
                 const Overrides& overrides) {
  // What is printed after a pass would run into the status.
  if (!options.print_after.empty()) return engine.load(path, options, overrides);
  return with_status("Planning the model", [&] { return engine.load(path, options, overrides); });
}

Inputs fill_inputs(const Model& model, const Inputs& given, uint64_t seed) {
  Inputs inputs = model.with_random_inputs(given, seed);
  for (const auto& [name, tensor] : inputs) {
    if (!given.contains(name))
      print_note(
          fmt::format("Input '{}' is not given, so it is a random {} from seed {}.", name, tensor, seed));
  }
  return inputs;
}

}  // namespace actorflow::cli
