#pragma once

#include <array>

#include "engine/named.hpp"
#include "engine/options/model_options.hpp"
#include "engine/options/option_row.hpp"

namespace actorflow {

inline constexpr auto target_names = std::to_array<std::string_view>({"cpu", "cube", "cuda"});
inline constexpr auto precision_names = std::to_array<std::string_view>({"keep", "fp16", "bf16"});

/// The value of an enumeration's option, in this table or another.
template <class Field>
Field choice_named(const OptionRow& row, std::string_view name) {
  if constexpr (std::is_same_v<Field, Precision>) {
    return precision_named(name);
  } else {
    return enum_named<Field>(row.name(), row.choices, name);
  }
}

/// The table of a `ModelOptions`.
void for_each_model_option(auto& options, const auto& row) {
  using enum OptionEffect;
  row(options.target, OptionRow{.keyword = "target",
                                .flag = "--target",
                                .help = "The kernels and layouts to use",
                                .choices = target_names});
  row(options.device, OptionRow{.keyword = "device",
                                .flag = "--device",
                                .help = "Which GPU (default: the first, or the local MPI rank's)"});
  row(options.allows_tf32, OptionRow{.keyword = "allows_tf32",
                                     .flag = "--tf32",
                                     .help = "Let a GPU round the factors of float32 matmuls to TF32"});
  row(options.precision, OptionRow{.keyword = "precision",
                                   .flag = "--precision",
                                   .help = "The type in which float32 tensors are stored",
                                   .choices = precision_names,
                                   .effect = results});
  row(options.fix_precision,
      OptionRow{.keyword = "fix_precision",
                .flag = "--fix-precision",
                .help = "Pin the type that a node, an operator type or name-regex(X) computes in",
                .form = "NODE=float32"});
  row(options.shapes,
      OptionRow{.keyword = "shapes",
                .flag = "--shape",
                .help = "Fix the shape of an input, or a size by its name, as in batch_size=8",
                .form = "NAME=1x3x224x224"});
  row(options.seed, OptionRow{.keyword = "seed",
                              .flag = "--seed",
                              .help = "For random operators and random inputs",
                              .effect = results});
  row(options.graph_id,
      OptionRow{.keyword = "graph_id", .flag = "--graph-id", .help = "The graph's id in dumps and traces"});
  row(options.greedy, OptionRow{.keyword = "greedy",
                                .flag = "--greedy",
                                .help = "Take the greedy plan in place of the negotiated one"});
  row(options.disabled_passes, OptionRow{.keyword = "disabled_passes",
                                         .flag = "--disable-pass",
                                         .help = "Switch a pass off",
                                         .form = "PASS"});
  row(options.print_after, OptionRow{.keyword = "print_after",
                                     .flag = "--print-after",
                                     .help = "Print the graph after a pass or a stage",
                                     .form = "PASS"});
  row(options.graph_options, OptionRow{.keyword = "graph_options"});
  row(options.lanes, OptionRow{.keyword = "lanes"});
  row(options.max_queued, OptionRow{.keyword = "max_queued"});
  row(options.table_cap, OptionRow{.keyword = "table_cap"});
}

}  // namespace actorflow
