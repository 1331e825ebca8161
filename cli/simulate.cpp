#include <re2/re2.h>

#include "api/simulator.hpp"
#include "cli/commands.hpp"
#include "cli/json_output.hpp"
#include "cli/model_flags.hpp"
#include "cli/train_flags.hpp"
#include "engine/check.hpp"
#include "engine/cluster/collective_cost.hpp"
#include "engine/files/notes.hpp"
#include "engine/threads/clock.hpp"

namespace actorflow::cli {
namespace {

namespace fs = std::filesystem;

struct SimulateArguments : ModelFlags {
  fs::path model, cluster, stack;
  TrainFlags training;
  int64_t batch = 0, sequence = 0;
  Texts stragglers;
  bool searches = false, uses_fp8 = false;
  size_t top = 10;

  std::string collective;
  std::optional<std::string> algorithm;
  uint64_t bytes = 0;
};

void simulate_collective(const SimulateArguments& flags, const Cluster& cluster) {
  const ParallelLayout layout = flags.training.options({}).training.layout;
  const CollectiveKind kind = collective_named(flags.collective);
  const auto bytes = static_cast<double>(flags.bytes);
  const Spread spread = Hosts(cluster, layout.ranks, layout.devices_per_host).spread();
  const CollectiveCost cost =
      collective_cost(cluster, kind, bytes, spread,
                      flags.algorithm ? std::optional(algorithm_named(*flags.algorithm)) : std::nullopt);
  const double bus = bus_gb_per_s(kind, bytes, spread.ranks, cost.total_us());
  if (flags.json) {
    return print_json({{"time_us", cost.total_us()},
                       {"algorithm", format_as(cost.algorithm)},
                       {"bus_gb_per_s", bus},
                       {"hosts", spread.hosts},
                       {"checked", {{"cluster", cluster.checked.empty() ? Json() : Json(cluster.checked)}}}});
  }
  fmt::print("{:.1f} us for a {} {} on {} host(s): {:.1f} GB/s of bus bandwidth.\n{}\n", cost.total_us(),
             cost.algorithm, kind, spread.hosts, bus, check_text("Cluster", cluster.checked));
}

Scenario scenario_of(const SimulateArguments& flags) {
  static const RE2 pattern(R"((\d+)[:=](.+?)x?)");
  Scenario scenario{.trace = flags.engine_options().trace, .uses_fp8 = flags.uses_fp8};
  for (const std::string& text : flags.stragglers) {
    int rank = 0;
    double slowdown = 0;
    check(RE2::FullMatch(text, pattern, &rank, &slowdown), "'{}' should read RANK:FACTOR, as in 3:1.5", text);
    scenario.stragglers[rank] = slowdown;
  }
  return scenario;
}

// A line a second, so a quick search says nothing.
SearchProgress progress_notes() {
  constexpr int64_t interval_ns = 1'000'000'000;
  return [last_ns = now_ns()](size_t planned, size_t left, const Prediction* best) mutable {
    if (now_ns() - last_ns < interval_ns) return;
    last_ns = now_ns();
    print_note(fmt::format(
        "{} plans made, and {} layouts left to rule out.{}", planned, left,
        best == nullptr ? "" : fmt::format(" The best takes {:.1f} ms: {}", best->step_ms, best->layout)));
  };
}

// The best one's keys come first, so that a search answers as a single layout does.
void print_search(const SimulateArguments& flags, const std::vector<Prediction>& best) {
  if (!flags.json) return fmt::print("{}\n", ranking(best));
  Json object = Json::parse(to_json(best.front()));
  for (const Prediction& prediction : best) object["layouts"].push_back(Json::parse(to_json(prediction)));
  print_json(object);
}

void simulate(const SimulateArguments& flags) {
  Cluster cluster = read_cluster(flags.cluster);
  if (!flags.stack.empty()) cluster.stack = read_stack(flags.stack);
  if (!flags.collective.empty()) return simulate_collective(flags, cluster);
  check(!flags.model.empty(), "give a model and --batch, or --collective and --bytes");
  const Scenario scenario = scenario_of(flags);
  const Simulator simulator(Engine({flags.engine_options().threads}), flags.model,
                            flags.training.options(flags.options()), flags.sequence);
  if (flags.searches)
    return print_search(flags,
                        simulator.search(cluster, {flags.batch}, flags.top, scenario, progress_notes()));
  const Prediction prediction = simulator.predict(cluster, {flags.batch}, scenario);
  fmt::print("{}\n", flags.json ? to_json(prediction) : format_as(prediction));
}

void add_collective_flags(CLI::App& command, SimulateArguments& flags) {
  CLI::App& group = *command.add_option_group("One collective, in place of a model");
  CLI::Option* collective =
      group.add_option("--collective", flags.collective, "On all of --ranks, such as all-reduce")
          ->type_name("KIND")
          ->excludes(command.get_option("model"));
  CLI::Option* bytes =
      add_count(group, "--bytes", flags.bytes, "Of the whole tensor, as nccl-tests counts them");
  collective->needs(bytes->needs(collective));
  group.add_option("--algorithm", flags.algorithm, "Default: the fastest")
      ->type_name("ring|tree|hierarchical|in-switch|direct")
      ->needs(collective);
}

}  // namespace

void add_simulate_command(CLI::App& app) {
  const auto flags = std::make_shared<SimulateArguments>();
  CLI::App& command =
      *app.add_subcommand("simulate", "Predict a training step's time and memory on a cluster");
  command
      .add_option("model", flags->model,
                  "An ONNX file, a Hugging Face config.json, or gpt:layers=L,hidden=H,heads=A,seq=S")
      ->needs(add_count(command, "--batch", flags->batch, "The global batch, over all ranks"));
  command.add_option("--cluster", flags->cluster, "The devices, hosts and links")
      ->type_name("FILE")
      ->required();
  command
      .add_option("--stack", flags->stack,
                  "The software that drives them (default: PyTorch with fused attention)")
      ->type_name("FILE");
  add_count(command, "--seq", flags->sequence, "The tokens of one sample (default: the model's own)")
      ->check(CLI::Range(1, 1 << 24).description(""));
  command.add_flag("--fp8", flags->uses_fp8, "The linear layers multiply in FP8");
  add_repeatable(command, "--straggler", flags->stragglers, "RANK:FACTOR",
                 "A rank that computes so many times as long");
  flags->add_to(command);
  command.add_flag("--search", flags->searches, "Rank the layouts of --ranks that fit")
      ->excludes("--straggler", "--trace");
  add_count(command, "--top", flags->top, "How many of them to show (default: 10)")->needs("--search");
  flags->training.add_to(command);
  add_collective_flags(command, *flags);
  command.callback([flags] { simulate(*flags); });
}

}  // namespace actorflow::cli
