#pragma once

#include <memory>
#include <optional>

#include "engine/train/step.hpp"

namespace indicators {
class ProgressBar;
}

namespace actorflow {

/// Shows the step, the loss, the skipped steps and the time left on standard error: as a bar on a terminal,
/// and else as a line every few seconds.
class ProgressBar {
 public:
  ProgressBar(uint64_t first_step, std::optional<uint64_t> last_step, bool is_shown);
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(const StepReport& report);
  /// Shows the latest step, and ends the line.
  void finish();

 private:
  std::string describe() const;
  void draw();

  uint64_t first_step_;
  std::optional<uint64_t> last_step_;
  bool is_shown_;
  std::unique_ptr<indicators::ProgressBar> bar_;
  std::optional<StepReport> latest_;
  uint64_t skipped_ = 0;
  bool is_drawn_ = true;
  /// When the first step ended, so that planning does not count toward the pace.
  int64_t started_ns_ = 0;
  int64_t next_draw_ns_ = 0;
};

}  // namespace actorflow
