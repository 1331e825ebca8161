#include "api/progress_bar.hpp"

#include <unistd.h>

#include <indicators/progress_bar.hpp>
#include <iostream>

#include "engine/check.hpp"
#include "engine/files/notes.hpp"
#include "engine/threads/clock.hpp"

namespace actorflow {
namespace {

namespace option = indicators::option;

constexpr int64_t bar_interval_ns = 100'000'000, line_interval_ns = 5'000'000'000;

std::string clock_time(int64_t seconds) {
  return seconds >= 3600 ? fmt::format("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
                         : fmt::format("{}:{:02}", seconds / 60, seconds % 60);
}

}  // namespace

ProgressBar::ProgressBar(uint64_t first_step, std::optional<uint64_t> last_step, bool is_shown)
    : first_step_(first_step), last_step_(last_step), is_shown_(is_shown) {
  if (!is_shown || !last_step || isatty(STDERR_FILENO) == 0) return;
  bar_ = std::make_unique<indicators::ProgressBar>(option::BarWidth{24}, option::MaxProgress{*last_step},
                                                   option::Stream{std::cerr});
}

ProgressBar::~ProgressBar() { finish(); }

void ProgressBar::show(const StepReport& report) {
  if (!is_shown_) return;
  if (!latest_) started_ns_ = now_ns();
  latest_ = report;
  if (report.is_skipped) ++skipped_;
  is_drawn_ = false;
  if (now_ns() >= next_draw_ns_) draw();
}

void ProgressBar::finish() {
  if (!is_drawn_) draw();
  if (bar_ && latest_ && !bar_->is_completed()) bar_->mark_as_completed();
}

std::string ProgressBar::describe() const {
  const uint64_t done = latest_->step + 1;
  std::string text = fmt::format("step {}{}  loss {:.5g}", done,
                                 last_step_ ? fmt::format("/{}", *last_step_) : "", latest_->loss);
  if (skipped_ > 0) text += fmt::format("  {} skipped", skipped_);
  if (!last_step_ || done <= first_step_ + 1 || done > *last_step_) return text;
  const double pace = static_cast<double>(now_ns() - started_ns_) / 1e9 / (done - first_step_ - 1);
  return fmt::format("{}  {} left", text, clock_time(std::llround(pace * (*last_step_ - done))));
}

void ProgressBar::draw() {
  is_drawn_ = true;
  next_draw_ns_ = now_ns() + (bar_ ? bar_interval_ns : line_interval_ns);
  if (!bar_) return print_note(describe());
  bar_->set_option(option::PostfixText{fmt::format(" {:<44}", describe())});
  bar_->set_progress(latest_->step + 1);
}

}  // namespace actorflow
