#include <ranges>

#include "cli/commands.hpp"
#include "cli/expected_outputs.hpp"
#include "cli/json_output.hpp"
#include "cli/model_flags.hpp"
#include "cli/status_line.hpp"
#include "cli/stop_signals.hpp"
#include "engine/check.hpp"
#include "engine/files/folders.hpp"
#include "engine/files/npy.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/containers.hpp"
#include "engine/tensor/strings.hpp"

namespace actorflow::cli {
namespace {

namespace fs = std::filesystem;

struct RunArguments : ModelFlags {
  fs::path model, output;
  Texts output_names;
  int64_t iterations = 1;
  Tolerances tolerances;
};

// An output's name may hold anything, and must still be one file of its own inside the folder.
fs::path file_for(std::string name, const fs::path& folder, std::set<std::string>& taken) {
  constexpr size_t max_length = 200;
  std::ranges::replace_if(
      name, [](char c) { return c == '/' || c == '\\' || static_cast<unsigned char>(c) < ' '; }, '_');
  name.resize(std::min(name.size(), max_length));
  std::string unique = name;
  for (int suffix = 2; !taken.insert(unique).second; ++suffix) unique = fmt::format("{}~{}", name, suffix);
  fs::path file = folder / (unique + ".npy");
  check_output(file);
  return file;
}

std::string first_values(const Tensor& tensor) {
  const int64_t count = std::min<int64_t>(tensor.count(), 6);
  const std::string_view more = count < tensor.count() ? " ..." : "";
  if (tensor.dtype() == DType::string)
    return fmt::format("{:?}{}", fmt::join(to_strings(tensor) | std::views::take(count), " "), more);
  return fmt::format("{:.6g}{}", fmt::join(to_reals(Tensor(tensor.form(), {count}, tensor.bytes())), " "),
                     more);
}

// Gives each tensor its file. It fails at once on one that may not be written, but the parts of a container
// are known only after the run.
class OutputFolder {
 public:
  OutputFolder(const std::vector<TensorInfo>& outputs, fs::path folder) : folder_(std::move(folder)) {
    if (folder_.empty()) return;
    make_folder(folder_);
    for (const TensorInfo& output : outputs)
      files_.push_back(is_container(output.dtype) ? fs::path() : file_for(output.name, folder_, taken_));
  }

  // Returns the file, which is empty where no folder is given.
  fs::path write(size_t port, const std::string& name, const Tensor& tensor) {
    if (folder_.empty()) return {};
    fs::path file = files_[port].empty() ? file_for(name, folder_, taken_) : files_[port];
    write_npy(file, tensor);
    return file;
  }

 private:
  fs::path folder_;
  std::vector<fs::path> files_;
  std::set<std::string> taken_;
};

Json report_tensor(const RunArguments& flags, const std::string& name, const Tensor& tensor,
                   const fs::path& file) {
  if (!flags.json)
    fmt::print("{}: {}  {}\n", name, tensor, file.empty() ? first_values(tensor) : file.string());
  return {{"name", name},
          {"dtype", format_as(tensor.dtype())},
          {"shape", tensor.shape()},
          {"file", file.empty() ? Json() : Json(file.string())}};
}

Json report_output(const RunArguments& flags, const Result& result, size_t port, OutputFolder& folder) {
  const std::string& name = (*result.infos)[port].name;
  const Tensor& output = result.outputs[port];
  if (!is_container(output.dtype()))
    return report_tensor(flags, name, output, folder.write(port, name, output));
  if (!flags.json) fmt::print("{}: {}\n", name, output.dtype());
  Json parts = Json::array();
  for (const auto& [suffix, part] : parts_of(output))
    parts.push_back(report_tensor(flags, name + suffix, part, folder.write(port, name + suffix, part)));
  return {{"name", name}, {"dtype", format_as(output.dtype())}, {"parts", parts}};
}

// Returns whether each output that is expected matches.
bool report(const RunArguments& flags, const Result& result, OutputFolder& folder, const Inputs& expected) {
  Json outputs = Json::array();
  bool all_match = true;
  for (size_t port = 0; const Tensor& tensor : result.outputs) {
    const std::string& name = (*result.infos)[port].name;
    outputs.push_back(report_output(flags, result, port++, folder));
    if (!expected.contains(name)) continue;
    const std::string difference = mismatch(tensor, expected.at(name), flags.tolerances);
    all_match &= difference.empty();
    outputs.back()["mismatch"] = difference.empty() ? Json() : Json(difference);
    if (!flags.json)
      fmt::print("  {}.\n", difference.empty() ? "It matches" : "It does not match: " + difference);
  }
  if (flags.json)
    print_json({{"outputs", outputs}, {"global_step", result.global_step}, {"graph_id", result.graph_id}});
  return all_match;
}

std::vector<TensorInfo> chosen_outputs(const Model& model, const Texts& chosen) {
  if (chosen.empty()) return model.outputs();
  Texts names;
  for (const TensorInfo& info : model.outputs()) names.push_back(info.name);
  std::vector<TensorInfo> outputs;
  for (const std::string& name : chosen)
    outputs.push_back(model.outputs()[port_named(names, name, "output")]);
  return outputs;
}

void run(const RunArguments& flags) {
  check(flags.iterations >= 1, "--iterations must be at least 1, not {}", flags.iterations);
  const ModelOptions options = flags.options();
  const GivenInputs given = flags.read_inputs();
  const Overrides overrides = flags.read_overrides();
  const Engine engine = flags.engine();
  const Model model = load_model(engine, flags.model, options, overrides);
  const Inputs inputs = given.empty() ? fill_inputs(model, {}, options.seed) : given.inputs_of(model);
  const Inputs expected = given.expected_outputs_of(model);
  RunOptions run_options;
  if (!flags.output_names.empty()) run_options.outputs = flags.output_names;
  OutputFolder folder(chosen_outputs(model, flags.output_names), flags.output);
  const Result result = until_stopped(engine, [&](const auto& stop) {
    run_options.cancellation = stop;
    std::atomic<int64_t> iteration = 1;
    const StatusLine status([&] { return fmt::format("Run {} of {}", iteration.load(), flags.iterations); });
    for (; iteration < flags.iterations; ++iteration) model.run(inputs, run_options);
    return model.run(inputs, run_options);
  });
  engine.flush();
  if (!report(flags, result, folder, expected)) throw CLI::RuntimeError(1);
}

}  // namespace

void add_run_command(CLI::App& app) {
  const auto flags = std::make_shared<RunArguments>();
  CLI::App& command = *app.add_subcommand("run", "Run a model. With no input at all, it runs on random ones");
  command.add_option("model", flags->model, "An ONNX file")->required();
  flags->add_inputs_to(command, true);
  command.add_option("-o,--output", flags->output, "Write each output as DIR/NAME.npy")->type_name("DIR");
  command.add_option("--output-name", flags->output_names, "Compute only this output. May be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  command.add_option("--iterations", flags->iterations, "Run this many times, and report the last")
      ->type_name("N");
  command.add_option("--rtol", flags->tolerances.relative, "For a test_data_set's outputs (default: 0.001)")
      ->type_name("X")
      ->check(CLI::NonNegativeNumber.description(""));
  command
      .add_option("--atol", flags->tolerances.absolute,
                  "Likewise (default: 0.0001 of the output's largest magnitude)")
      ->type_name("X")
      ->check(CLI::NonNegativeNumber.description(""));
  flags->add_to(command);
  command.callback([flags] { run(*flags); });
}

}  // namespace actorflow::cli
