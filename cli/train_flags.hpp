#pragma once

#include <CLI/App.hpp>

#include "api/trainer.hpp"

namespace actorflow::cli {

/// The flags that say what a training job computes, and on which ranks.
class TrainFlags {
 public:
  void add_to(CLI::App& command);
  /// For commands that also run it.
  void add_faults_to(CLI::App& command);

  /// Whether the command line has any of them.
  bool are_given() const;
  TrainerOptions options(const ModelOptions& model) const;

 private:
  void add_model_flags(CLI::App& group);
  void add_optimizer_flags(CLI::App& group);

  std::vector<const CLI::App*> groups_;
  TrainOptions training_;
  ModelChoices choices_;
  std::string loss_ = "cross-entropy", optimizer_ = "adamw", schedule_ = "constant", batch_norm_ = "per-rank";
  std::optional<double> bucket_mib_;
  Texts slow_, killed_, corrupted_;
};

/// Adds a flag that takes a whole number from 0. CLI11 alone would wrap a negative one round.
template <class Count>
CLI::Option* add_count(CLI::App& command, const std::string& name, Count& count, const std::string& help) {
  const auto refuse_sign = [](const std::string& text) {
    return text.starts_with('-') ? "it cannot be negative" : std::string();
  };
  return command.add_option(name, count, help)->type_name("N")->check(refuse_sign);
}

}  // namespace actorflow::cli
