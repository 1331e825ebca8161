#include "cli/command_line.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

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
#include "engine/check.hpp"
#include "engine/files/inputs.hpp"
#include "engine/files/notes.hpp"

namespace actorflow::cli {
namespace {

constexpr int any_error = 2;

// A write that fails must come back as an error, and reach no other file.
void make_writes_fail_plainly() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // The next file to be opened would take the number of a closed stream, and get what is printed there.
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

int parse_and_run(std::vector<std::string> arguments) {
  CLI::App app("Runs and trains ONNX models on negotiating node actors.", "actorflow");
  app.set_version_flag("--version", std::string(version()));
  app.require_subcommand(1);
  add_run_command(app);
  add_explain_command(app);
  add_bench_command(app);
  add_tune_command(app);
  add_train_command(app);
  add_simulate_command(app);
  add_cluster_command(app);
  add_diff_command(app);
  add_profile_command(app);
  add_operators_command(app);
  try {
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    InputFiles().guard([&] { app.parse(arguments); });
    return 0;
  } catch (const CLI::RuntimeError& status) {
    return status.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : any_error;
  }
}

}  // namespace

int run_command_line(std::vector<std::string> arguments) try {
  make_writes_fail_plainly();
  const int status = parse_and_run(std::move(arguments));
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    fail("cannot write the results to standard output: {}", std::strerror(errno));
  return status;
} catch (const std::exception& error) {
  print_note(fmt::format("actorflow: {}", error.what()));
  return any_error;
}

}  // namespace actorflow::cli
