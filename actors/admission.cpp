#include "actors/admission.hpp"

#include "engine/mesh/rank.hpp"

namespace actorflow {
namespace {

// Starts runs for as long as there are lanes. The threads then take their messages by due time.
class InOrderAdmission final : public Admission {
 public:
  explicit InOrderAdmission(const Plan& plan) : plan_(plan) {}

  void admit(LaneOwner& lanes) override {
    while (!queue.empty() && lanes.has_room()) {
      Submit request = take_next();
      try {
        // A run that never starts takes no step.
        request.options.throw_if_stopped();
        check_inputs(plan_.graph, request.inputs);
        lanes.check_dump();
        lanes.ensure_idle_lane();
      } catch (...) {
        lanes.refuse(request, std::current_exception());
        continue;
      }
      lanes.start(std::move(request));
    }
  }

 private:
  const Plan& plan_;
};

// Takes a rank's micro-batches through the pipeline schedule, one pass at a time. The schedule bounds the
// lanes. Other ranks wait for this one, so none of its runs is turned away.
class PipelineAdmission final : public Admission {
 public:
  void admit(LaneOwner& lanes) override {
    if (is_in_pass_) return;
    if (schedule_.empty() && !queue.empty()) begin_step(queue.front().run_context.value());
    if (schedule_.empty()) return;
    const bool is_backward = schedule_.front().is_backward;
    if (!is_backward && queue.empty()) return;

    schedule_.pop_front();
    is_in_pass_ = true;
    if (is_backward) {
      lanes.start_backward(paused_lanes_.front(), error_);
      paused_lanes_.pop_front();
    } else {
      lanes.ensure_idle_lane();
      lanes.start(take_next());
    }
  }

  void paused(int lane) override {
    paused_lanes_.push_back(lane);
    is_in_pass_ = false;
  }

  void finished(const std::exception_ptr& error) override {
    if (!error_) error_ = error;
    is_in_pass_ = false;
  }

 private:
  void begin_step(const RunContext& run_context) {
    const auto passes = one_forward_one_backward(
        run_context.rank->coordinates.stage, run_context.rank->layout.pipeline, run_context.micro_batches);
    schedule_.assign(passes.begin(), passes.end());
    error_ = nullptr;
  }

  // The passes of this step that have not begun.
  std::deque<MicroBatchPass> schedule_;
  std::deque<int> paused_lanes_;
  bool is_in_pass_ = false;
  // Of the step's first run to fail. The later ones must fail too, or they would update with a part missing.
  std::exception_ptr error_;
};

}  // namespace

Submit Admission::take_next() {
  Submit request = std::move(queue.front());
  queue.pop_front();
  return request;
}

std::unique_ptr<Admission> admission_for(const Plan& plan) {
  if (plan.options.training) return std::make_unique<PipelineAdmission>();
  return std::make_unique<InOrderAdmission>(plan);
}

}  // namespace actorflow
