#pragma once

#include <CLI/App.hpp>

namespace actorflow::cli {

// Each adds a subcommand, whose callback does its work.
void add_run_command(CLI::App& app);
void add_inspect_command(CLI::App& app);
void add_explain_command(CLI::App& app);
void add_bench_command(CLI::App& app);
void add_tune_command(CLI::App& app);
void add_train_command(CLI::App& app);
void add_simulate_command(CLI::App& app);
void add_cluster_command(CLI::App& app);
void add_diff_command(CLI::App& app);
void add_profile_command(CLI::App& app);
void add_operators_command(CLI::App& app);

}  // namespace actorflow::cli
