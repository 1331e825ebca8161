#include "api/benchmark.hpp"
#include "cli/commands.hpp"
#include "cli/json_output.hpp"
#include "cli/model_flags.hpp"
#include "cli/status_line.hpp"
#include "cli/stop_signals.hpp"
#include "engine/check.hpp"

namespace actorflow::cli {
namespace {

struct BenchArguments : ModelFlags {
  std::vector<std::string> models;
  BenchmarkOptions benchmark;
};

// The names of its inputs and of their sizes.
std::set<std::string> names_in(const std::string& path) {
  std::set<std::string> names;
  for (const DeclaredPort& input : inspect(path).inputs) {
    names.insert(input.name);
    names.insert(input.size_names.begin(), input.size_names.end());
  }
  return names;
}

// With several models, each takes the inputs and shapes that it has a name for.
std::vector<Workload> load_workloads(const BenchArguments& flags, const Engine& engine,
                                     const ModelOptions& options, const GivenInputs& given,
                                     const Overrides& overrides) {
  std::set<std::string> known, used;
  std::vector<Workload> workloads;
  for (const std::string& path : flags.models) {
    ModelOptions own = options;
    if (flags.models.size() > 1 && !options.shapes.empty())
      std::erase_if(own.shapes,
                    [names = names_in(path)](const auto& shape) { return !names.contains(shape.first); });
    for (const auto& [name, shape] : own.shapes) used.insert(name);
    const Model model = load_model(engine, path, own, overrides);
    Inputs offered = given.inputs_of(model), inputs;
    for (const TensorInfo& input : model.inputs()) {
      known.insert(input.name);
      inputs.insert(offered.extract(input.name));
    }
    workloads.push_back({model, std::move(inputs)});
  }
  for (const auto& [name, tensor] : given.named())
    check(known.contains(name), "no model has an input '{}'; theirs are {}", name, known);
  for (const auto& [name, shape] : options.shapes)
    check(used.contains(name), "no model has an input or a size '{}'; their inputs are {}", name, known);
  for (Workload& workload : workloads)
    workload.inputs = fill_inputs(workload.model, workload.inputs, options.seed);
  return workloads;
}

Json percentiles(const Latency& latency) { return {{"p50", latency.p50_ms}, {"p99", latency.p99_ms}}; }

void bench(const BenchArguments& flags) {
  const ModelOptions options = flags.options();
  const GivenInputs given = flags.read_inputs();
  const Overrides overrides = flags.read_overrides();
  const Engine engine = flags.engine();
  const std::vector<Workload> workloads = load_workloads(flags, engine, options, given, overrides);
  const BenchmarkResult result = until_stopped(engine, [&](const auto& stop) {
    const StatusLine status([&] { return fmt::format("Measuring for {} s", flags.benchmark.seconds); });
    return benchmark(workloads, {flags.benchmark.clients, flags.benchmark.seconds, stop});
  });
  engine.flush();
  Json models = Json::array();
  for (size_t index = 0; const Latency& latency : result.each) {
    const std::string& path = flags.models[index++];
    models.push_back({{"model", path}, {"runs", latency.runs}, {"latency_ms", percentiles(latency)}});
    if (!flags.json)
      fmt::print("{}: p50 {:.4g} ms, p99 {:.4g} ms over {} runs\n", path, latency.p50_ms, latency.p99_ms,
                 latency.runs);
  }
  if (!flags.json)
    return fmt::print("Runs a second: {:.1f}. Clients: {}. Threads: {}.\n", result.runs_per_second,
                      flags.benchmark.clients, engine.threads());
  print_json({{"latency_ms", percentiles(result.overall)},
              {"runs_per_second", result.runs_per_second},
              {"clients", flags.benchmark.clients},
              {"threads", engine.threads()},
              {"models", models},
              {"stats", Json::parse(engine.stats().json())}});
}

}  // namespace

void add_bench_command(CLI::App& app) {
  const auto flags = std::make_shared<BenchArguments>();
  CLI::App& command =
      *app.add_subcommand("bench", "Time models on one engine. Inputs that are not given are random");
  command.add_option("models", flags->models, "ONNX files, which each client runs in turn")->required();
  flags->add_inputs_to(command);
  command.add_option("--clients", flags->benchmark.clients, "Callers at once (default: 1)")->type_name("N");
  command.add_option("--seconds", flags->benchmark.seconds, "How long to measure (default: 3)")
      ->type_name("S");
  flags->add_to(command);
  command.callback([flags] { bench(*flags); });
}

}  // namespace actorflow::cli
