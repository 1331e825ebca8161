#pragma once

#include <CLI/App.hpp>

#include "api/trainer.hpp"
#include "cli/option_flags.hpp"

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
  std::vector<const CLI::App*> groups_;
  TrainOptions training_;
  ModelChoices choices_;
  std::string batch_norm_ = "per-rank";
  std::optional<double> bucket_mib_;
  Texts slow_, killed_, corrupted_;
};

}  // namespace actorflow::cli
