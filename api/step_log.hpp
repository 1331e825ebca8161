#pragma once

#include "engine/files/output.hpp"
#include "engine/train/evaluation.hpp"
#include "engine/train/step.hpp"

namespace actorflow {

/// A CSV file that gains a row at each step.
class StepLog {
 public:
  /// If the file is such a log already, its rows of the steps before `first_step` stay.
  StepLog(const std::filesystem::path& path, uint64_t first_step);

  void add(const StepReport& report, double milliseconds, const std::optional<Evaluation>& evaluation);

 private:
  OutputFile file_;
};

}  // namespace actorflow
