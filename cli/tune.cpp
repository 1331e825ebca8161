#include "api/tuner.hpp"
#include "cli/commands.hpp"
#include "cli/model_flags.hpp"
#include "cli/stop_signals.hpp"
#include "engine/check.hpp"
#include "engine/files/notes.hpp"

namespace actorflow::cli {
namespace {

struct TuneArguments {
  std::filesystem::path model, output;
  Texts data;
  EngineOptions engine;
  TuneOptions options{.is_verbose = true};
  bool json = false;
};

void tune(const TuneArguments& flags) {
  const Engine engine(flags.engine);
  const Tuner tuner(engine, flags.model);
  const Dataset samples = Dataset::read(flags.data, tuner.input_names());
  tuner.check_output(flags.output, samples.files());
  const TunedModel tuned = until_stopped(engine, [&](const auto& stop) {
    TuneOptions options = flags.options;
    options.cancellation = stop;
    return tuner.tune(samples, options);
  });
  tuned.save(flags.output);
  const TuningReport& report = tuned.report();
  if (flags.json) {
    fmt::print("{}\n", report.json());
  } else {
    fmt::print("{}Wrote {}.\n", report.table(), flags.output.string());
  }
  if (!report.warning.empty()) print_note("actorflow: warning: " + report.warning);
}

}  // namespace

void add_tune_command(CLI::App& app) {
  const auto flags = std::make_shared<TuneArguments>();
  CLI::App& command = *app.add_subcommand(
      "tune", "Find the fastest mix of float32, bfloat16 and int8 that holds a tolerance");
  command.add_option("model", flags->model, "An ONNX file in float32")->required();
  add_repeatable(command, "--data", flags->data, "FILE.npz|NAME=FILE.npy",
                 "Real samples along axis 0, in an array for each of the model's inputs")
      ->required();
  command
      .add_option("--tolerance", flags->options.tolerance,
                  "The relative L2 error that each output may have (default: 0.01)")
      ->type_name("X");
  command.add_option("-o,--output", flags->output, "Where to write the tuned model")
      ->type_name("FILE.onnx")
      ->required();
  command
      .add_option("--threads", flags->engine.threads,
                  "Threads that work at once (default: the cores available)")
      ->type_name("N");
  command.add_flag("!--quiet", flags->options.is_verbose, "Show no progress");
  command.add_flag("--json", flags->json, "Print the result as one JSON object");
  command.callback([flags] { tune(*flags); });
}

}  // namespace actorflow::cli
