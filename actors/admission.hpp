// Decides when each of a graph's runs starts. The supervisor then gives it a lane.
#pragma once

#include <deque>

#include "actors/lane.hpp"

namespace actorflow {

/// What admission asks of the supervisor, which owns the lanes.
class LaneOwner {
 public:
  /// The most runs that may be in flight, whatever their sizes.
  virtual int64_t lane_limit() const = 0;
  /// Whether runs must start in the order of their steps.
  virtual bool keeps_order() const = 0;
  /// Opens a lane unless one is idle.
  virtual void ensure_idle_lane() = 0;
  /// Fails if the dump has, since a run would go unrecorded.
  virtual void check_dump() const = 0;
  /// Gives a run its number and its global step.
  virtual void number(Submit& request) = 0;
  /// Starts a run that has those on an idle lane.
  virtual void start(Submit request) = 0;
  /// Starts the next pass of a lane's run, which an error makes fail.
  virtual void resume(int lane, const std::exception_ptr& error) = 0;
  /// Answers a run that will never start.
  virtual void refuse(const Submit& request, const std::exception_ptr& error) = 0;
  /// A function that has admission look at its queue again, from any thread.
  virtual std::function<void()> waker() = 0;

 protected:
  ~LaneOwner() = default;
};

/// The runs that wait for a lane, and the rule by which they get one.
class Admission {
 public:
  virtual ~Admission() = default;

  virtual void add(Submit request, LaneOwner& /*lanes*/) { queue.push_back(std::move(request)); }
  int64_t size() const { return std::ssize(queue); }
  /// The earliest global step among the runs that wait with one.
  std::optional<uint64_t> first_step() const;

  /// Starts or resumes all that may go now.
  virtual void admit(LaneOwner& lanes) = 0;
  /// A lane's run has ended a pass, and waits to be resumed.
  virtual void paused(int /*lane*/) {}
  virtual void finished(const Submit& request, const std::exception_ptr& error) = 0;

 protected:
  std::deque<Submit> queue;
};

/// A training job's runs follow the pipeline schedule, and others start in the order of their due times. The
/// arguments must outlive the result.
std::unique_ptr<Admission> admission_for(Services& services, const LoadedGraph& graph);

}  // namespace actorflow
