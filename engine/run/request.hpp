#pragma once

#include <chrono>
#include <exception>
#include <optional>

#include "engine/tensor/tensor.hpp"
#include "engine/threads/cancellation.hpp"

namespace actorflow {

class Graph;

struct RunOptions {
  std::shared_ptr<Cancellation> cancellation;
  std::optional<std::chrono::steady_clock::time_point> deadline;
  /// When the model's queue is full, whether to wait for room or to throw `Busy`.
  bool waits_when_full = true;

  /// Throws `Cancelled` if the run should go no further.
  void throw_if_stopped() const;
};

/// How a run ended.
struct Outcome {
  /// In the model's order. Empty if the run failed.
  std::vector<Tensor> outputs;
  uint64_t step = 0;
  std::exception_ptr error;
};

/// Fails, naming the input, unless each has the dtype and a shape that the graph declares.
void check_inputs(const Graph& graph, std::span<const Tensor> inputs);

}  // namespace actorflow
