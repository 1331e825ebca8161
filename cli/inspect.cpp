#include <fmt/format.h>

#include "api/engine.hpp"
#include "cli/commands.hpp"
#include "cli/status_line.hpp"

namespace actorflow::cli {
namespace {

struct InspectArguments {
  std::filesystem::path model;
  bool json = false;
};

}  // namespace

void add_inspect_command(CLI::App& app) {
  const auto flags = std::make_shared<InspectArguments>();
  CLI::App& command =
      *app.add_subcommand("inspect", "Show a model's inputs, outputs, opsets, operators and size");
  command.add_option("model", flags->model, "An ONNX file")->required();
  command.add_flag("--json", flags->json, "Print the result as one JSON object");
  command.callback([flags] {
    const ModelInfo info = with_status("Reading the model", [&] { return inspect(flags->model); });
    fmt::print("{}", flags->json ? info.json() + '\n' : info.table());
  });
}

}  // namespace actorflow::cli
