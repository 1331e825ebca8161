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
#include "engine/spelling.hpp"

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

CLI::App& command_called(CLI::App& app, const std::string& name) {
  std::vector<std::string> names;
  for (CLI::App* command : app.get_subcommands({})) {
    if (command->get_name() == name) return *command;
    names.push_back(command->get_name());
  }
  fail("'{}' is not a command. The nearest is '{}', and `actorflow help` lists them all", name,
       nearest_names(name, names, 1).at(0));
}

// `help COMMAND` stands for `COMMAND --help`.
void resolve_command(CLI::App& app, std::vector<std::string>& arguments) {
  if (!arguments.empty() && arguments[0] == "help") {
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  if (!arguments.empty() && !arguments[0].starts_with('-')) command_called(app, arguments[0]);
}

// Those of its option groups too.
void collect_flags(const CLI::App& command, std::vector<std::string>& flags) {
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  for (const CLI::App* group : command.get_subcommands({})) collect_flags(*group, flags);
}

void refuse_unknown_flags(const CLI::App& app) {
  for (const CLI::App* command : app.get_subcommands()) {
    for (const std::string& word : command->remaining()) {
      if (!word.starts_with("--") || word == "--") continue;
      std::vector<std::string> flags;
      collect_flags(*command, flags);
      const std::string flag = word.substr(0, word.find('='));
      fail("{} has no flag '{}'. The nearest is '{}'", command->get_name(), flag,
           nearest_names(flag, flags, 1).at(0));
    }
  }
}

int parse_and_run(std::vector<std::string> arguments) {
  CLI::App app("Runs and trains ONNX models on negotiating node actors.", "actorflow");
  app.set_version_flag("--version", std::string(version()));
  app.require_subcommand(1);
  add_run_command(app);
  add_inspect_command(app);
  add_explain_command(app);
  add_bench_command(app);
  add_tune_command(app);
  add_train_command(app);
  add_simulate_command(app);
  add_cluster_command(app);
  add_diff_command(app);
  add_profile_command(app);
  add_operators_command(app);
  app.footer("`actorflow help COMMAND` shows a command's flags.");
  resolve_command(app, arguments);
  try {
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    InputFiles().guard([&] { app.parse(arguments); });
    return 0;
  } catch (const CLI::RuntimeError& status) {
    return status.get_exit_code();
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) refuse_unknown_flags(app);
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
