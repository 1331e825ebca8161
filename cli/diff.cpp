#include "engine/dump/diff.hpp"

#include <fmt/format.h>

#include "cli/commands.hpp"

namespace actorflow::cli {
namespace {

struct DiffArguments {
  std::filesystem::path a, b;
  DiffOptions options;
  bool json = false;
};

void compare(const DiffArguments& flags) {
  const DiffReport report = diff(flags.a, flags.b, flags.options);
  fmt::print("{}", flags.json ? diff_json(report) : diff_text(report));
  if (report.differing != 0) throw CLI::RuntimeError(1);
}

}  // namespace

void add_diff_command(CLI::App& app) {
  const auto flags = std::make_shared<DiffArguments>();
  CLI::App& command = *app.add_subcommand("diff", "Find the first tensor in which two dumps differ");
  command.add_option("dump_a", flags->a, "A dump, a part of one, or a folder of NAME.npy files")->required();
  command.add_option("dump_b", flags->b, "Another")->required();
  command
      .add_option("--tolerance", flags->options.tolerance,
                  "The relative L2 error to allow (default: by dtype)")
      ->type_name("X");
  command.add_option("--iteration", flags->options.iteration, "Compare this iteration alone")->type_name("N");
  command.add_flag("--json", flags->json, "Print the result as one JSON object");
  command.callback([flags] { compare(*flags); });
}

}  // namespace actorflow::cli
