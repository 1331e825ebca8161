#include "cli/train_flags.hpp"

#include <re2/re2.h>

#include "cli/layout_flags.hpp"
#include "cli/model_flags.hpp"
#include "engine/check.hpp"

namespace actorflow::cli {
namespace {

void add_number(CLI::App& group, const char* name, auto& number, const char* help) {
  group.add_option(name, number, help)->type_name("X");
}

Fault slow_fault(const std::string& text) {
  static const RE2 pattern(R"((\d+):([^@]+)(?:@(\d+))?)");
  Fault fault{Fault::slow};
  check(RE2::FullMatch(text, pattern, &fault.rank, &fault.seconds, &fault.step),
        "'{}' should read RANK:SECONDS or RANK:SECONDS@STEP", text);
  return fault;
}

Fault fault_at_step(Fault::Kind kind, const std::string& text) {
  static const RE2 pattern(R"((\d+)[@:](\d+))");
  Fault fault{kind};
  check(RE2::FullMatch(text, pattern, &fault.rank, &fault.step), "'{}' should read RANK@STEP", text);
  return fault;
}

}  // namespace

void TrainFlags::add_model_flags(CLI::App& group) {
  group
      .add_option("--loss", loss_,
                  "Of the first output against 'labels', or the model's own (default: cross-entropy)")
      ->type_name("cross-entropy|mse|model");
  group
      .add_option("--ignore-label", training_.ignore_label, "A label that counts for nothing (default: -100)")
      ->type_name("N");
  add_repeatable(group, "--freeze", choices_.freeze, "PATTERN",
                 "Leave these parameters alone, as in 'blocks.0.*'");
  add_repeatable(group, "--train-only", choices_.train_only, "PATTERN", "Leave all others alone");
  group.add_option("--batch-norm", batch_norm_, "Whose statistics it normalises by (default: per-rank)")
      ->type_name("per-rank|sync|frozen");
  group.add_flag("--as-is", choices_.as_is, "Train a file in which the exporter merged or folded parameters");
}

void TrainFlags::add_optimizer_flags(CLI::App& group) {
  group.add_option("--optimizer", optimizer_, "With PyTorch's rules and defaults (default: adamw)")
      ->type_name("sgd|adamw");
  add_number(group, "--lr", training_.learning_rate, "The learning rate (default: 0.001)");
  add_number(group, "--momentum", training_.momentum, "For SGD (default: 0)");
  add_number(group, "--beta1", training_.beta1, "For AdamW (default: 0.9)");
  add_number(group, "--beta2", training_.beta2, "For AdamW (default: 0.999)");
  add_number(group, "--epsilon", training_.epsilon, "For AdamW (default: 1e-8)");
  add_number(group, "--weight-decay", training_.weight_decay, "Default: 0 for SGD, and 0.01 for AdamW");
  add_number(group, "--clip-norm", training_.clip_norm, "Scale the whole gradient down to this norm");
  add_count(group, "--warmup-steps", training_.warmup_steps, "The rate rises over these first steps");
  group.add_option("--schedule", schedule_, "The rate after the warm-up (default: constant)")
      ->type_name("constant|cosine");
  add_count(group, "--total-steps", training_.total_steps,
            "Where the cosine reaches 0 (default: the last step)");
  add_number(group, "--loss-scale", training_.loss_scale, "The first one, under fp16 (default: 65536)");
  add_count(group, "--loss-scale-patience", training_.loss_scale_patience,
            "So many steps with no overflow double the scale (default: 2000)");
  group.add_option("--bucket", bucket_mib_, "Gradients are reduced in groups of this size (default: 8)")
      ->type_name("MIB");
}

void TrainFlags::add_to(CLI::App& command) {
  CLI::App& model = *command.add_option_group("What is trained");
  add_model_flags(model);
  CLI::App& optimizer = *command.add_option_group("Optimiser");
  add_optimizer_flags(optimizer);
  groups_ = {&model, &optimizer, &add_layout_flags(command, training_.layout)};
}

void TrainFlags::add_faults_to(CLI::App& command) {
  CLI::App& group = *command.add_option_group("Faults");
  add_repeatable(group, "--slow-rank", slow_, "RANK:SECONDS[@STEP]", "Delay a rank at every step, or at one");
  add_repeatable(group, "--kill-rank", killed_, "RANK@STEP", "End a rank at a step");
  add_repeatable(group, "--corrupt-gradient", corrupted_, "RANK@STEP", "Damage a rank's gradient at a step");
  group.add_flag("--check-replicas", training_.checks_replicas,
                 "Compare the ranks' copies of each parameter after every step");
  group
      .add_option("--timeout", training_.timeout_seconds, "How long a rank waits for another (default: 300)")
      ->type_name("SECONDS");
}

bool TrainFlags::are_given() const {
  return std::ranges::any_of(groups_, [](const CLI::App* group) { return group->count_all() > 0; });
}

TrainerOptions TrainFlags::options(const ModelOptions& model) const {
  TrainerOptions options{training_, choices_, model};
  TrainOptions& training = options.training;
  training.loss = loss_named(loss_);
  training.optimizer = optimizer_named(optimizer_);
  training.decay = decay_named(schedule_);
  options.set_batch_norm(batch_norm_);
  if (bucket_mib_) {
    check(*bucket_mib_ > 0 && *bucket_mib_ <= 1 << 20, "a bucket cannot have {} MiB", *bucket_mib_);
    training.bucket_bytes = std::llround(*bucket_mib_ * (1 << 20));
  }
  for (const std::string& text : slow_) training.faults.push_back(slow_fault(text));
  for (const std::string& text : killed_) training.faults.push_back(fault_at_step(Fault::kill, text));
  for (const std::string& text : corrupted_) training.faults.push_back(fault_at_step(Fault::corrupt, text));
  return options;
}

}  // namespace actorflow::cli
