#include "cli/train_flags.hpp"

#include <re2/re2.h>

#include "engine/check.hpp"

namespace actorflow::cli {
namespace {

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

void TrainFlags::add_to(CLI::App& command) {
  CLI::App& model = *command.add_option_group("What is trained");
  for_each_loss_option(training_, OptionFlags(model));
  for_each_model_choice(choices_, OptionFlags(model));
  model.add_option("--batch-norm", batch_norm_, "Whose statistics it normalises by (default: per-rank)")
      ->type_name("per-rank|sync|frozen");

  CLI::App& optimizer = *command.add_option_group("Optimiser");
  for_each_optimizer_option(training_, OptionFlags(optimizer));
  optimizer.add_option("--bucket", bucket_mib_, "Gradients are reduced in groups of this size (default: 8)")
      ->type_name("MIB");

  CLI::App& layout = *command.add_option_group("Layout");
  for_each_layout_option(training_.layout, OptionFlags(layout));
  groups_ = {&model, &optimizer, &layout};
}

void TrainFlags::add_faults_to(CLI::App& command) {
  CLI::App& group = *command.add_option_group("Faults");
  add_repeatable(group, "--slow-rank", slow_, "RANK:SECONDS[@STEP]", "Delay a rank at every step, or at one");
  add_repeatable(group, "--kill-rank", killed_, "RANK@STEP", "End a rank at a step");
  add_repeatable(group, "--corrupt-gradient", corrupted_, "RANK@STEP", "Damage a rank's gradient at a step");
  for_each_fault_option(training_, OptionFlags(group));
}

bool TrainFlags::are_given() const {
  return std::ranges::any_of(groups_, [](const CLI::App* group) { return group->count_all() > 0; });
}

TrainerOptions TrainFlags::options(const ModelOptions& model) const {
  TrainerOptions options{training_, choices_, model};
  TrainOptions& training = options.training;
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
