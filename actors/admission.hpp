// Decides when each of a graph's runs starts. The supervisor then gives it a step and a lane.
#pragma once

#include <deque>

#include "actors/lane.hpp"

namespace actorflow {

/// What admission asks of the supervisor, which owns the lanes.
class LaneOwner {
 public:
  /// Whether a lane is idle, or the model's options allow another.
  virtual bool has_room() const = 0;
  /// Opens a lane unless one is idle.
  virtual void ensure_idle_lane() = 0;
  /// Fails if the dump has, since a run would go unrecorded.
  virtual void check_dump() const = 0;
  /// Starts a run on an idle lane.
  virtual void start(Submit request) = 0;
  /// Starts the backward pass of a lane's run, which an error makes fail.
  virtual void start_backward(int lane, const std::exception_ptr& error) = 0;
  /// Answers a run that will never start.
  virtual void refuse(const Submit& request, const std::exception_ptr& error) = 0;

 protected:
  ~LaneOwner() = default;
};

/// The runs that wait for a lane, and the rule by which they get one.
class Admission {
 public:
  virtual ~Admission() = default;

  void add(Submit request) { queue.push_back(std::move(request)); }
  bool is_empty() const { return queue.empty(); }

  /// Starts or resumes all that may go now.
  virtual void admit(LaneOwner& lanes) = 0;
  /// A lane's run has ended its forward pass, and waits to be resumed.
  virtual void paused(int /*lane*/) {}
  virtual void finished(const std::exception_ptr& /*error*/) {}

 protected:
  Submit take_next();

  std::deque<Submit> queue;
};

/// A training job's runs follow the pipeline schedule, and others start in the order in which they came. The
/// plan must outlive the result.
std::unique_ptr<Admission> admission_for(const Plan& plan);

}  // namespace actorflow
