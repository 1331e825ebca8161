#pragma once

#include <optional>

#include "engine/train/parallel_layout.hpp"

namespace actorflow {

enum class Loss : uint8_t {
  /// Of the model's first output, as logits, against `labels`.
  cross_entropy,
  mse,
  /// The model computes it, as a mean over its batch, in the output named `loss` or else the first.
  model,
};
enum class Optimizer : uint8_t { sgd, adamw };
enum class Decay : uint8_t { constant, cosine };
enum class BatchNorm : uint8_t { per_rank, synchronised };

/// Each fails with the names that are allowed.
Loss loss_named(std::string_view name);
Optimizer optimizer_named(std::string_view name);
Decay decay_named(std::string_view name);
BatchNorm batch_norm_named(std::string_view name);
std::string_view format_as(Loss loss);
std::string_view format_as(Optimizer optimizer);
std::string_view format_as(Decay decay);
std::string_view format_as(BatchNorm batch_norm);

/// A fault to rehearse, on one rank at one step.
struct Fault {
  enum Kind : uint8_t { slow, kill, corrupt };
  Kind kind = slow;
  int rank = 0;
  /// A slow rank with no step is slow at every one.
  std::optional<uint64_t> step;
  double seconds = 0;
};

/// What a training job computes, and on which ranks. The optimisers' defaults are PyTorch's.
struct TrainOptions {
  Loss loss = Loss::cross_entropy;
  /// A label that counts for nothing.
  int64_t ignore_label = -100;

  Optimizer optimizer = Optimizer::adamw;
  double learning_rate = 1e-3;
  double momentum = 0;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  /// By default 0 for SGD, and 0.01 for AdamW.
  std::optional<double> weight_decay;
  /// Gradients are scaled down to this norm, taken over all parameters. 0 leaves them alone.
  double clip_norm = 0;

  /// The rate rises in equal parts over these first steps.
  uint64_t warmup_steps = 0;
  Decay decay = Decay::constant;
  /// The step at which a cosine reaches zero.
  uint64_t total_steps = 0;

  BatchNorm batch_norm = BatchNorm::per_rank;
  /// Under `fp16`: the first scale of the loss, and how many steps with no overflow double it.
  double loss_scale = 65536;
  uint64_t loss_scale_patience = 2000;

  ParallelLayout layout;
  /// Gradients are reduced in groups of about this size.
  int64_t bucket_bytes = int64_t{8} << 20;
  /// How long a rank waits for another before the job fails.
  double timeout_seconds = 300;
  /// Compares the ranks' copies of each parameter after every step.
  bool checks_replicas = false;
  std::vector<Fault> faults;

  double weight_decay_or_default() const;
  double learning_rate_at(uint64_t step) const;
  /// Fails, naming the option, unless all are in range.
  void validate() const;
};

}  // namespace actorflow
