#include "cli/command_line.hpp"

#include <fmt/format.h>

// The library's definitions are compiled once, here.
#include <CLI/CLI.hpp>
#include <CLI/impl/App_inl.hpp>
#include <CLI/impl/Argv_inl.hpp>
#include <CLI/impl/Config_inl.hpp>
#include <CLI/impl/Encoding_inl.hpp>
#include <CLI/impl/ExtraValidators_inl.hpp>
#include <CLI/impl/Formatter_inl.hpp>
#include <CLI/impl/Option_inl.hpp>
#include <CLI/impl/Split_inl.hpp>
#include <CLI/impl/StringTools_inl.hpp>
#include <CLI/impl/TypeTools_inl.hpp>
#include <CLI/impl/Validators_inl.hpp>

#include "api/engine.hpp"
#include "cli/commands.hpp"

namespace actorflow::cli {

int run_command_line(std::vector<std::string> arguments) {
  constexpr int any_error = 2;
  CLI::App app("Runs and trains ONNX models on negotiating node actors.", "actorflow");
  app.set_version_flag("--version", std::string(version()));
  app.require_subcommand(1);
  add_run_command(app);
  add_explain_command(app);
  add_bench_command(app);
  add_train_command(app);
  add_simulate_command(app);
  add_cluster_command(app);
  add_diff_command(app);
  add_profile_command(app);
  add_operators_command(app);
  try {
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    app.parse(arguments);
    return 0;
  } catch (const CLI::RuntimeError& status) {
    return status.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : any_error;
  } catch (const std::exception& error) {
    fmt::print(stderr, "actorflow: {}\n", error.what());
    return any_error;
  }
}

}  // namespace actorflow::cli
