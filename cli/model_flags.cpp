#include "cli/model_flags.hpp"

#include <charconv>

#include "engine/check.hpp"
#include "engine/files/notes.hpp"
#include "engine/files/npy.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/nibbles.hpp"

namespace actorflow::cli {
namespace {

// A path may hold an equals sign, and so may a node's name, so the caller says which one splits.
std::map<std::string, std::string> by_name(const Texts& assignments, std::string_view usage,
                                           bool splits_at_last) {
  std::map<std::string, std::string> values;
  for (const std::string& text : assignments) {
    const size_t sign = splits_at_last ? text.rfind('=') : text.find('=');
    check(sign != std::string::npos && sign > 0, "'{}' should read {}", text, usage);
    check(values.emplace(text.substr(0, sign), text.substr(sign + 1)).second, "'{}' is given twice",
          text.substr(0, sign));
  }
  return values;
}

Shape parse_shape(const std::string& text) {
  Shape shape;
  for (const char *next = text.data(), *end = next + text.size(); next != end;) {
    if (!shape.empty() && (*next == 'x' || *next == ',')) ++next;
    const auto [rest, error] = std::from_chars(next, end, shape.emplace_back());
    check(error == std::errc{} && shape.back() >= 0, "'{}' is not a shape such as 1x3x224x224", text);
    next = rest;
  }
  return shape;
}

}  // namespace

void ModelFlags::add_to(CLI::App& command) {
  command
      .add_option("--threads", engine_.threads, "Threads that work at once (default: the cores available)")
      ->type_name("N");
  command.add_option("--target", target_, "The kernels and layouts to use")->type_name("cpu|cube|cuda");
  command.add_option("--device", options_.device, "Which GPU (default: the first, or the local MPI rank's)")
      ->type_name("N");
  command.add_flag("--tf32", options_.allows_tf32, "Let a GPU round the factors of float32 products to TF32");
  command
      .add_option("--precision", precision_, "The type in which float32 tensors are stored (default: keep)")
      ->type_name("keep|fp16|bf16");
  add_repeatable(command, "--fix-precision", pins_, "NODE=float32", "Pin the type that a node computes in");
  add_repeatable(command, "--shape", shapes_, "NAME=1x3x224x224", "Fix the shape of an input");
  command.add_option("--seed", options_.seed, "For random operators and random inputs")->type_name("N");
  command.add_option("--graph-id", options_.graph_id, "The graph's id in dumps and traces")->type_name("N");
  command.add_flag("--offline", offline_, "Add no global step variable");
  command.add_flag("--greedy", options_.greedy, "Take the greedy plan in place of the negotiated one");
  add_repeatable(command, "--disable-pass", options_.disabled_passes, "PASS", "Switch a pass off");
  add_repeatable(command, "--print-after", options_.print_after, "PASS",
                 "Print the graph after a pass or a stage");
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
  options.target = target_named(target_);
  options.precision = precision_named(precision_);
  options.fix_precision = by_name(pins_, "NODE=float32", true);
  for (const auto& [name, text] : by_name(shapes_, "NAME=1x3x224x224", true))
    options.shapes[name] = parse_shape(text);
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
    check(identical(as_bytes(narrow), input), "input '{}' has values that {} cannot hold", info.name, info.dtype);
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
