#include "cli/dump_flags.hpp"

#include "engine/check.hpp"
#include "engine/dump/config.hpp"

namespace actorflow::cli {

void DumpFlags::add_to(CLI::App& command) {
  CLI::App& group = *command.add_option_group("Dumps");
  group_ = &group;
  group.add_option("--dump", config_, "A MindSpore dump configuration (default: $MINDSPORE_DUMP_CONFIG)")
      ->type_name("CONFIG.json");
  group.add_option("--dump-dir", directory_, "Dump here: every output of every iteration, by default")
      ->type_name("DIR");
  group.add_option("--dump-iterations", iterations_, "Only these iterations")->type_name("0|5-8");
  group.add_option("--dump-node", nodes_, "Only this node, module, operator type or name-regex(X)")
      ->type_name("NAME")
      ->allow_extra_args(false)
      ->delimiter('\0');
  group.add_option("--dump-data", saved_data_, "What to save of each tensor")
      ->type_name("tensor|statistic|full");
  group.add_flag("--dump-inputs", inputs_, "Each node's inputs too");
  group.add_flag("--dump-interior", interior_, "Recompute the tensors inside fused nodes");
  group.add_flag("--dump-no-constants", no_constants_, "Leave the weights out");
  group.add_flag("--dump-overflow", overflow_, "Only the nodes where NaN or infinity arises");
  group.add_flag("--dump-overwrite", overwrite_, "Replace what the directory holds of the same iterations");
  group.add_option("--dump-budget", budget_mib_, "What may wait to be written (default: 64)")
      ->type_name("MIB");
}

DumpOptions DumpFlags::options() const {
  if (group_ == nullptr) return {.is_enabled = false};
  const std::filesystem::path config =
      config_.empty() && directory_.empty() ? default_dump_config() : config_;
  if (config.empty() && directory_.empty()) {
    check(group_->count_all() == 0, "a dump needs --dump-dir DIR or --dump CONFIG.json");
    return {.is_enabled = false};
  }
  DumpOptions options = config.empty() ? DumpOptions{directory_} : read_dump_config(config, directory_);
  if (iterations_) options.iterations = Iterations::parse(*iterations_);
  if (saved_data_) options.saved_data = saved_data_named(*saved_data_);
  if (budget_mib_) options.budget_bytes = int64_t{*budget_mib_} << 20;
  if (!nodes_.empty()) {
    options.nodes = DumpNodes::listed;
    options.kernels = nodes_;
  }
  if (inputs_) options.ports = DumpPorts::both;
  if (overflow_) options.trigger = DumpTrigger::overflow;
  options.interior |= interior_;
  options.constants &= !no_constants_;
  options.overwrite |= overwrite_;
  return options;
}

}  // namespace actorflow::cli
