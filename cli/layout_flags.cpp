#include "cli/layout_flags.hpp"

namespace actorflow::cli {

const CLI::App& add_layout_flags(CLI::App& command, ParallelLayout& layout) {
  CLI::App& group = *command.add_option_group("Layout");
  const auto add_count = [&](const char* name, auto& count, const char* help) {
    group.add_option(name, count, help)->type_name("N");
  };
  add_count("--ranks", layout.ranks, "All ranks. Those that --tensor and --pipeline leave share the batch");
  add_count("--tensor", layout.tensor, "Split each layer's weights over so many ranks");
  add_count("--pipeline", layout.pipeline, "Cut the model into so many stages");
  add_count("--micro-batch", layout.micro_batch, "The most samples that a rank takes at once");
  group.add_flag("--shard-optimizer", layout.shard_optimizer,
                 "Split the optimiser's state over the data-parallel ranks");
  group.add_flag("--recompute", layout.recompute, "Compute activations again in place of keeping them");
  add_count("--devices-per-host", layout.devices_per_host, "For virtual time (default: the cluster file's)");
  return group;
}

}  // namespace actorflow::cli
