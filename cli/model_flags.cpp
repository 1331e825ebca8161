#include "cli/model_flags.hpp"

#include "engine/check.hpp"
#include "engine/files/notes.hpp"
#include "engine/files/npy.hpp"
#include "engine/options/model_option_table.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/nibbles.hpp"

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

void ModelFlags::add_inputs_to(CLI::App& command) {
  add_repeatable(command, "--input", inputs_, "NAME=FILE.npy", "One of the model's inputs");
  dump_.add_to(command);
}

ModelOptions ModelFlags::options() const {
  ModelOptions options = options_;
  if (offline_) options.graph_options["ge.runFlag"] = "0";
  options.dump = std::make_shared<const DumpOptions>(dump_.options());
  return options;
}

Inputs ModelFlags::read_inputs() const {
  Inputs inputs;
  for (const auto& [name, path] : by_name(inputs_, "NAME=FILE.npy", false)) inputs[name] = read_npy(path);
  return inputs;
}

Inputs with_nibbles(const Model& model, Inputs inputs) {
  for (const TensorInfo& info : model.inputs()) {
    if (!dtypes::nibbles.contains(info.dtype) || !inputs.contains(info.name)) continue;
    Tensor& input = inputs[info.name];
    const Tensor narrow = cast(input, info.dtype);
    if (as_bytes(narrow).dtype() != input.dtype()) continue;
    check(identical(as_bytes(narrow), input), "input '{}' has values that {} cannot hold", info.name,
          info.dtype);
    input = narrow;
  }
  return inputs;
}

Inputs fill_inputs(const Model& model, const Inputs& given, uint64_t seed) {
  Inputs inputs = model.with_random_inputs(with_nibbles(model, given), seed);
  for (const auto& [name, tensor] : inputs) {
    if (!given.contains(name))
      print_note(
          fmt::format("Input '{}' is not given, so it is a random {} from seed {}.", name, tensor, seed));
  }
  return inputs;
}

}  // namespace actorflow::cli
