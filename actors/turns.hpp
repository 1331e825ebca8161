#pragma once

#include <deque>
#include <optional>

#include "engine/ops/call.hpp"
#include "engine/train/rank.hpp"

namespace actorflow {

/// Takes a rank's micro-batches through the pipeline schedule, one pass at a time.
class TurnKeeper {
 public:
  /// Whether the forward pass of the run that is next in the queue is due. If so, it has begun.
  bool begin_forward(const Moment& moment) {
    if (turns_.empty() && !is_taken_) {
      const auto turns = one_forward_one_backward(moment.rank->coordinates.stage,
                                                  moment.rank->layout.pipeline, moment.micro_batches);
      turns_.assign(turns.begin(), turns.end());
      error = nullptr;
    }
    return take(false);
  }

  /// The lane whose backward pass is due, if one is. That has then begun.
  std::optional<int> begin_backward() {
    if (!take(true)) return std::nullopt;
    const int lane = waiting_.front();
    waiting_.pop_front();
    return lane;
  }

  void end_forward(int lane) {
    waiting_.push_back(lane);
    is_taken_ = false;
  }

  void end_backward(const std::exception_ptr& outcome) {
    if (!error) error = outcome;
    is_taken_ = false;
  }

  /// Of the step's first run to fail. The later ones must fail too, or they would update with a part missing.
  std::exception_ptr error;

 private:
  bool take(bool is_backward) {
    if (is_taken_ || turns_.empty() || turns_.front().is_backward != is_backward) return false;
    turns_.pop_front();
    return is_taken_ = true;
  }

  std::deque<Turn> turns_;
  std::deque<int> waiting_;
  bool is_taken_ = false;
};

}  // namespace actorflow
