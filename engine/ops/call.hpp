#pragma once

#include "engine/ops/operands.hpp"
#include "engine/tensor/random.hpp"

namespace actorflow {

class DeviceQueue;
class Rank;

/// The rows of a global batch that one run of a training job takes.
struct Samples {
  int64_t first = 0, count = 0;
  /// In the whole batch. Zero outside training.
  int64_t total = 0;
};

/// What a node knows of the run in which it fires.
struct RunContext {
  uint64_t seed = 0;
  uint64_t step = 0;
  /// Tells the trips of enclosing loops apart. Zero outside any subgraph.
  uint64_t trip = 0;
  int32_t micro_batch = 0, micro_batches = 1;
  Samples samples;
  /// Null outside training.
  Rank* rank = nullptr;
  /// Where a GPU's kernel enqueues its work. Null on the CPU.
  DeviceQueue* queue = nullptr;

  bool ends_step() const { return micro_batch + 1 == micro_batches; }
};

/// One firing of a node: its input tensors, and the outputs for the kernel to fill.
class Call final : public Operands {
 public:
  /// Both lists hold null where a port is left out.
  Call(const Node& node, std::span<const Tensor* const> inputs, std::span<Tensor* const> outputs,
       RunContext run_context = {})
      : Operands(node), inputs_(inputs), outputs_(outputs), run_context_(run_context) {}

  const Tensor& input(size_t port) const {
    if (port >= inputs_.size() || inputs_[port] == nullptr) [[unlikely]]
      require_input(port);
    return *inputs_[port];
  }
  /// Allocated to the shape that the rule gave, and uninitialised. It shares no memory with an input.
  const Tensor& output(size_t port = 0) const {
    if (port >= outputs_.size() || outputs_[port] == nullptr) [[unlikely]]
      missing_output(port);
    return *outputs_[port];
  }
  /// Supplies an output whose shape the rule left unknown, because it depends on the data.
  void set_output(size_t port, Tensor tensor) const;

  std::span<const Tensor* const> inputs() const { return inputs_; }
  std::span<Tensor* const> outputs() const { return outputs_; }
  const RunContext& run_context() const { return run_context_; }
  /// This node's random numbers for this step and trip. The attribute `seed` overrides the model's seed.
  RandomStream random() const;

  DType dtype(size_t port) const override { return input(port).dtype(); }
  Dims dims(size_t port) const override { return to_dims(input(port).shape()); }
  size_t rank(size_t port) const override { return input(port).rank(); }
  const Tensor& value(size_t port) const override { return input(port); }

 private:
  [[noreturn]] static void missing_output(size_t port);
  std::string describe_input(size_t port) const override { return format_as(input(port)); }

  std::span<const Tensor* const> inputs_;
  std::span<Tensor* const> outputs_;
  RunContext run_context_;
};

}  // namespace actorflow
