#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "engine/tensor/dtype.hpp"
#include "engine/tensor/shape.hpp"
#include "engine/threads/cancellation.hpp"

namespace actorflow {

struct DumpOptions;

enum class Target : uint8_t {
  cpu,
  /// The kernel table and layouts of a 16x16 matrix accelerator, run on the CPU.
  cube,
  /// An NVIDIA GPU.
  cuda,
};

enum class Precision : uint8_t { keep, fp16, bf16 };

/// Both fail with the names that are allowed.
Target target_named(std::string_view name);
Precision precision_named(std::string_view name);
std::string_view format_as(Target target);
std::string_view format_as(Precision precision);

/// How one model is planned and run.
struct ModelOptions {
  Target target = Target::cpu;
  Precision precision = Precision::keep;
  /// Lets a GPU round the factors of float32 matmuls to TensorFloat-32.
  bool allows_tf32 = false;
  /// Which GPU. By default the first, or under MPI each local rank's own.
  std::optional<int> device;
  /// Pins the type that a node computes in, by node name, to `float16` or `float32`.
  std::map<std::string, std::string> fix_precision;
  /// Fixes the shapes of inputs that the model leaves symbolic.
  std::map<std::string, Shape> shapes;
  /// For the model's random operators.
  uint64_t seed = 0;

  /// The graph's id in results, dumps and traces. By default, its place in the engine's load order.
  std::optional<int> graph_id;
  /// GraphEngine's options. `ge.runFlag` set to `"0"` makes the graph offline: it gets no global step
  /// variable.
  std::map<std::string, std::string> graph_options;

  /// What to dump (engine/options/dump_options.hpp). By default, what the file `$MINDSPORE_DUMP_CONFIG` says,
  /// if any.
  std::shared_ptr<const DumpOptions> dump;

  /// Ends the load before its next stage, with `Cancelled`. Runs have their own.
  std::shared_ptr<Cancellation> cancellation;

  /// How many runs may be in flight. By default, as many as get a thread or can share passes.
  int lanes = 0;
  /// How many more may wait for a lane.
  int max_queued = 1024;

  std::set<std::string> disabled_passes;
  /// Passes and stages after which the graph is printed to standard error.
  std::set<std::string> print_after;
  /// Takes the greedy plan in place of the negotiated one, to compare them.
  bool greedy = false;
  /// The most entries in one of negotiation's cost tables. Past it, the plan is not proven optimal.
  int64_t table_cap = 1 << 20;

  bool is_offline() const;
};

}  // namespace actorflow
