#pragma once

#include <array>
#include <optional>

#include <map>
#include "engine/mesh/parallel_layout.hpp"
#include "engine/options/option_row.hpp"

namespace actorflow {

enum class Loss : uint8_t {
  /// Of the model's first output, as logits, against `labels`.
  cross_entropy,
  mse,
  /// The model computes it, as a mean over its batch, in the output named `loss` or else the first.
  model,
  /// Of each element of the first output, as a logit, against a label from 0 to 1.
  binary_cross_entropy,
};
enum class Optimizer : uint8_t { sgd, adamw };
enum class Decay : uint8_t { constant, cosine, linear };
enum class BatchNorm : uint8_t { per_rank, synchronised };

inline constexpr auto loss_names = std::to_array<std::string_view>({"cross-entropy", "mse", "model", "bce"});
inline constexpr auto optimizer_names = std::to_array<std::string_view>({"sgd", "adamw"});
inline constexpr auto decay_names = std::to_array<std::string_view>({"constant", "cosine", "linear"});
inline constexpr auto batch_norm_names = std::to_array<std::string_view>({"per-rank", "sync"});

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
  /// The share of a label's weight that cross-entropy spreads over all classes.
  double label_smoothing = 0;

  Optimizer optimizer = Optimizer::adamw;
  double learning_rate = 1e-3;
  double momentum = 0;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  /// By default 0 for SGD, and 0.01 for AdamW.
  std::optional<double> weight_decay;
  /// Patterns, such as `*.bias`, for the parameters that do not decay.
  std::vector<std::string> no_decay;
  /// By pattern: a factor on the rate of the parameters that it matches.
  std::map<std::string, double> rate_scales;
  /// Gradients are scaled down to this norm, taken over all parameters. 0 leaves them alone.
  double clip_norm = 0;

  /// The rate rises in equal parts over these first steps.
  uint64_t warmup_steps = 0;
  Decay decay = Decay::constant;
  /// The step at which a rate that decays reaches `min_learning_rate`.
  uint64_t total_steps = 0;
  double min_learning_rate = 0;

  BatchNorm batch_norm = BatchNorm::per_rank;
  /// Under `fp16`: the first scale of the loss, and how many steps with no overflow double it.
  double loss_scale = 65536;
  uint64_t loss_scale_patience = 2000;

  ParallelLayout layout;
  /// A pattern for the paths of the modules that are the layers. By default they are found.
  std::string layers;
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

// The table of a `TrainOptions`, in the groups in which the command line's help shows it.

void for_each_loss_option(auto& options, const auto& row) {
  using enum OptionEffect;
  row(options.loss, OptionRow{.keyword = "loss",
                              .flag = "--loss",
                              .help = "Of the first output against 'labels', or the model's own",
                              .choices = loss_names,
                              .effect = results});
  row(options.ignore_label, OptionRow{.keyword = "ignore_label",
                                      .flag = "--ignore-label",
                                      .help = "A label that counts for nothing",
                                      .effect = results,
                                      .label = "ignored label"});
  row(options.label_smoothing, OptionRow{.keyword = "label_smoothing",
                                         .flag = "--label-smoothing",
                                         .help = "For cross-entropy (default: none)",
                                         .range = option_ranges::below_one,
                                         .effect = results,
                                         .label = "label smoothing"});
  row(options.layers,
      OptionRow{.keyword = "layers",
                .flag = "--layers",
                .help = "The modules that are the layers, as in 'model.layers.*' (default: found)",
                .form = "PATTERN",
                .effect = communication});
  // Users may also say `frozen`, which `TrainerOptions::set_batch_norm` takes.
  row(options.batch_norm, OptionRow{.keyword = "batch_norm",
                                    .choices = batch_norm_names,
                                    .effect = results,
                                    .label = "batch normalisation"});
}

void for_each_optimizer_option(auto& options, const auto& row) {
  using enum OptionEffect;
  using namespace option_ranges;
  row(options.optimizer, OptionRow{.keyword = "optimizer",
                                   .flag = "--optimizer",
                                   .help = "With PyTorch's rules and defaults",
                                   .choices = optimizer_names,
                                   .effect = results});
  row(options.learning_rate, OptionRow{.keyword = "lr",
                                       .flag = "--lr",
                                       .help = "The learning rate",
                                       .range = from_zero,
                                       .effect = results,
                                       .label = "learning rate"});
  row(options.momentum, OptionRow{.keyword = "momentum",
                                  .flag = "--momentum",
                                  .help = "For SGD (default: none)",
                                  .range = from_zero,
                                  .effect = results});
  row(options.beta1, OptionRow{.keyword = "beta1",
                               .flag = "--beta1",
                               .help = "For AdamW",
                               .range = below_one,
                               .effect = results,
                               .label = "betas"});
  row(options.beta2, OptionRow{.keyword = "beta2",
                               .flag = "--beta2",
                               .help = "For AdamW",
                               .range = below_one,
                               .effect = results,
                               .label = "betas"});
  row(options.epsilon, OptionRow{.keyword = "epsilon",
                                 .flag = "--epsilon",
                                 .help = "For AdamW",
                                 .range = from_zero,
                                 .effect = results});
  row(options.weight_decay, OptionRow{.keyword = "weight_decay",
                                      .flag = "--weight-decay",
                                      .help = "Default: 0 for SGD, and 0.01 for AdamW",
                                      .range = from_zero,
                                      .effect = results,
                                      .label = "weight decay"});
  row(options.no_decay, OptionRow{.keyword = "no_decay",
                                  .flag = "--no-decay",
                                  .help = "No weight decay for these parameters, as in '*.bias'",
                                  .form = "PATTERN",
                                  .effect = results,
                                  .label = "exemption from weight decay"});
  row(options.rate_scales, OptionRow{.keyword = "lr_scale",
                                     .flag = "--lr-scale",
                                     .help = "Multiply the rate of these parameters",
                                     .form = "PATTERN=X",
                                     .effect = results,
                                     .label = "scaling of rates"});
  row(options.clip_norm, OptionRow{.keyword = "clip_norm",
                                   .flag = "--clip-norm",
                                   .help = "Scale the whole gradient down to this norm",
                                   .range = from_zero,
                                   .effect = results,
                                   .label = "clipping norm"});
  row(options.warmup_steps, OptionRow{.keyword = "warmup_steps",
                                      .flag = "--warmup-steps",
                                      .help = "The rate rises over these first steps",
                                      .effect = results,
                                      .label = "warm-up"});
  row(options.decay, OptionRow{.keyword = "schedule",
                               .flag = "--schedule",
                               .help = "The rate after the warm-up",
                               .choices = decay_names,
                               .effect = results});
  // It changes results only under a schedule that decays, so `settings_of` records it as a part of that.
  row(options.total_steps, OptionRow{.keyword = "total_steps",
                                     .flag = "--total-steps",
                                     .help = "Where the schedule reaches --min-lr (default: the last step)"});
  row(options.min_learning_rate, OptionRow{.keyword = "min_lr",
                                           .flag = "--min-lr",
                                           .help = "The rate at which the schedule ends (default: 0)",
                                           .range = from_zero,
                                           .effect = results,
                                           .label = "least learning rate"});
  row(options.loss_scale, OptionRow{.keyword = "loss_scale",
                                    .flag = "--loss-scale",
                                    .help = "The first one, under fp16",
                                    .range = above_zero,
                                    .effect = results,
                                    .label = "first loss scale"});
  row(options.loss_scale_patience, OptionRow{.keyword = "loss_scale_patience",
                                             .flag = "--loss-scale-patience",
                                             .help = "So many steps with no overflow double the scale",
                                             .range = above_zero,
                                             .effect = results,
                                             .label = "loss scale patience"});
  // The flag `--bucket` counts in MiB.
  row(options.bucket_bytes, OptionRow{.keyword = "bucket_bytes", .effect = communication});
}

/// `ParallelLayout::validate` checks these, since their ranges depend on each other.
void for_each_layout_option(auto& layout, const auto& row) {
  using enum OptionEffect;
  row(layout.ranks,
      OptionRow{.keyword = "ranks",
                .flag = "--ranks",
                .help = "All ranks. Those that --tensor, --pipeline and --context leave share the batch",
                .effect = communication});
  row(layout.tensor, OptionRow{.keyword = "tensor",
                               .flag = "--tensor",
                               .help = "Split each layer's weights over so many ranks",
                               .effect = communication});
  row(layout.pipeline, OptionRow{.keyword = "pipeline",
                                 .flag = "--pipeline",
                                 .help = "Cut the model into so many stages",
                                 .effect = communication});
  row(layout.interleave, OptionRow{.keyword = "interleave",
                                   .flag = "--interleave",
                                   .help = "Give each stage so many separate chunks of layers",
                                   .effect = communication});
  row(layout.context, OptionRow{.keyword = "context",
                                .flag = "--context",
                                .help = "Split each sample's tokens over so many ranks",
                                .effect = communication});
  row(layout.experts, OptionRow{.keyword = "experts",
                                .flag = "--experts",
                                .help = "Share out each mixture's experts over so many of the replicas",
                                .effect = communication});
  row(layout.sequence_parallel, OptionRow{.keyword = "sequence_parallel",
                                          .flag = "--sequence-parallel",
                                          .help = "Split the tokens between the layers that --tensor splits",
                                          .effect = communication});
  row(layout.micro_batch, OptionRow{.keyword = "micro_batch",
                                    .flag = "--micro-batch",
                                    .help = "The most samples that a rank takes at once",
                                    .effect = communication});
  row(layout.shard_optimizer, OptionRow{.keyword = "shard_optimizer",
                                        .flag = "--shard-optimizer",
                                        .help = "Split the optimiser's state over the data-parallel ranks",
                                        .effect = communication});
  row(layout.shard_gradients, OptionRow{.keyword = "shard_gradients",
                                        .flag = "--shard-gradients",
                                        .help = "Split the gradients too (ZeRO stage 2)",
                                        .effect = communication});
  row(layout.fsdp, OptionRow{.keyword = "fsdp",
                             .flag = "--fsdp",
                             .help = "Split the weights too (ZeRO stage 3)",
                             .effect = communication});
  row(layout.recompute, OptionRow{.keyword = "recompute",
                                  .flag = "--recompute",
                                  .help = "Compute activations again in place of keeping them",
                                  .effect = communication});
  row(layout.recompute_selective, OptionRow{.keyword = "recompute_selective",
                                            .flag = "--recompute-selective",
                                            .help = "The same, but keep the results of matmuls and attention",
                                            .effect = communication});
  row(layout.devices_per_host, OptionRow{.keyword = "devices_per_host",
                                         .flag = "--devices-per-host",
                                         .help = "For virtual time (default: the cluster file's)"});
}

void for_each_fault_option(auto& options, const auto& row) {
  using enum OptionEffect;
  using namespace option_ranges;
  row(options.checks_replicas,
      OptionRow{.keyword = "check_replicas",
                .flag = "--check-replicas",
                .help = "Compare the ranks' copies of each parameter after every step",
                .effect = communication});
  row(options.timeout_seconds, OptionRow{.keyword = "timeout",
                                         .flag = "--timeout",
                                         .help = "How long a rank waits for another",
                                         .form = "SECONDS",
                                         .range = above_zero_or_infinite});
}

void for_each_train_option(auto& options, const auto& row) {
  for_each_loss_option(options, row);
  for_each_optimizer_option(options, row);
  for_each_layout_option(options.layout, row);
  for_each_fault_option(options, row);
}

}  // namespace actorflow
