#pragma once

#include <chrono>
#include <exception>
#include <optional>

#include "engine/tensor/tensor.hpp"
#include "engine/threads/cancellation.hpp"

namespace actorflow {

class Graph;
struct Value;

struct RunOptions {
  std::shared_ptr<Cancellation> cancellation;
  std::optional<std::chrono::steady_clock::time_point> deadline;
  /// When the model's queue is full, whether to wait for room or to throw `Busy`.
  bool waits_when_full = true;
  /// The outputs to give, in this order, in place of all. Work that they do not need is skipped.
  std::optional<std::vector<std::string>> outputs;
  /// A run with a higher one goes first, though none waits for ever. It may be negative.
  int priority = 0;

  /// Throws `Cancelled` if the run should go no further.
  void throw_if_stopped() const;
};

/// How a run ended.
struct Outcome {
  /// In the model's order, or that of `RunOptions::outputs`. Empty if the run failed.
  std::vector<Tensor> outputs;
  uint64_t step = 0;
  std::exception_ptr error;
};

/// Fails, naming the input, unless each has the dtype and a shape that the graph declares.
void check_inputs(const Graph& graph, std::span<const Tensor> inputs);
void check_input(const Value& declared, const Tensor& given);

/// The place of a name among those of a model's inputs or outputs. Fails, listing them, where it has none.
size_t port_named(std::span<const std::string> names, std::string_view name, std::string_view noun);

}  // namespace actorflow
