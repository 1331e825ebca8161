#include "cli/commands.hpp"
#include "cli/json_output.hpp"
#include "cli/model_flags.hpp"
#include "cli/stop_signals.hpp"
#include "engine/check.hpp"
#include "engine/files/folders.hpp"
#include "engine/files/npy.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow::cli {
namespace {

namespace fs = std::filesystem;

struct RunArguments : ModelFlags {
  fs::path model, output;
  Texts output_names;
  int64_t iterations = 1;
};

// An output's name may hold anything, and must still be one file of its own inside the folder.
fs::path file_for(std::string name, const fs::path& folder, std::set<std::string>& taken) {
  constexpr size_t max_length = 200;
  std::ranges::replace_if(
      name, [](char c) { return c == '/' || c == '\\' || static_cast<unsigned char>(c) < ' '; }, '_');
  name.resize(std::min(name.size(), max_length));
  std::string unique = name;
  for (int suffix = 2; !taken.insert(unique).second; ++suffix) unique = fmt::format("{}~{}", name, suffix);
  return folder / (unique + ".npy");
}

std::string first_values(const Tensor& tensor) {
  const int64_t count = std::min<int64_t>(tensor.count(), 6);
  const Reals values = to_reals(Tensor(tensor.form(), {count}, tensor.bytes()));
  return fmt::format("{:.6g}{}", fmt::join(values, " "), count < tensor.count() ? " ..." : "");
}

// By output, and empty where none is asked for. It fails now on one that may not be written.
std::vector<fs::path> output_files(const Texts& names, const fs::path& folder) {
  std::vector<fs::path> files(names.size());
  if (folder.empty()) return files;
  make_folder(folder);
  std::set<std::string> taken;
  for (size_t port = 0; port < files.size(); ++port) {
    files[port] = file_for(names[port], folder, taken);
    check_output(files[port]);
  }
  return files;
}

void report(const RunArguments& flags, const Result& result, const std::vector<fs::path>& files) {
  Json outputs = Json::array();
  for (size_t port = 0; const Tensor& tensor : result.outputs) {
    const fs::path& file = files[port];
    const std::string& name = (*result.infos)[port++].name;
    if (!file.empty()) write_npy(file, tensor);
    outputs.push_back({{"name", name},
                       {"dtype", format_as(tensor.dtype())},
                       {"shape", tensor.shape()},
                       {"file", file.empty() ? Json() : Json(file.string())}});
    if (!flags.json)
      fmt::print("{}: {}  {}\n", name, tensor, file.empty() ? first_values(tensor) : file.string());
  }
  if (flags.json)
    print_json({{"outputs", outputs}, {"global_step", result.global_step}, {"graph_id", result.graph_id}});
}

void run(const RunArguments& flags) {
  check(flags.iterations >= 1, "--iterations must be at least 1, not {}", flags.iterations);
  const ModelOptions options = flags.options();
  Inputs inputs = flags.read_inputs();
  const Engine engine = flags.engine();
  const Model model = engine.load(flags.model, options);
  inputs = inputs.empty() ? fill_inputs(model, {}, options.seed) : with_nibbles(model, inputs);
  Texts names;
  for (const TensorInfo& info : model.outputs()) names.push_back(info.name);
  for (const std::string& name : flags.output_names) port_named(names, name, "output");
  RunOptions run_options;
  if (!flags.output_names.empty()) run_options.outputs = names = flags.output_names;
  const std::vector<fs::path> files = output_files(names, flags.output);
  const Result result = until_stopped(engine, [&](const auto& stop) {
    run_options.cancellation = stop;
    for (int64_t iteration = 1; iteration < flags.iterations; ++iteration) model.run(inputs, run_options);
    return model.run(inputs, run_options);
  });
  engine.flush();
  report(flags, result, files);
}

}  // namespace

void add_run_command(CLI::App& app) {
  const auto flags = std::make_shared<RunArguments>();
  CLI::App& command = *app.add_subcommand("run", "Run a model. With no input at all, it runs on random ones");
  command.add_option("model", flags->model, "An ONNX file")->required();
  flags->add_inputs_to(command);
  command.add_option("--output", flags->output, "Write each output as DIR/NAME.npy")->type_name("DIR");
  command.add_option("--output-name", flags->output_names, "Compute only this output. May be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  command.add_option("--iterations", flags->iterations, "Run this many times, and report the last")
      ->type_name("N");
  flags->add_to(command);
  command.callback([flags] { run(*flags); });
}

}  // namespace actorflow::cli
