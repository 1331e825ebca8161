#include "actors/admission.hpp"

#include <cmath>

#include "engine/mesh/rank.hpp"
#include "engine/tensor/memory_use.hpp"

namespace actorflow {
namespace {

// So many rows keep a thread's multipliers busy, and more would only add to each run's wait.
constexpr int64_t shared_rows_per_thread = 128;
// What a run is taken to add to a pass, where only its subgraphs know.
constexpr int64_t subgraph_rows = 8;
// A run that takes less memory than this says nothing about how far estimates fall short.
constexpr int64_t least_telling_bytes = 4 << 20;
// How much of that shortfall is remembered from one run to the next.
constexpr double shortfall_memory = 0.9;

// Starts the most urgent run once it would get a thread or could share passes, and its memory is there. The
// threads then take the runs' messages by due time.
class DueAdmission final : public Admission {
 public:
  DueAdmission(Services& services, const LoadedGraph& graph) : services_(services), graph_(graph) {}

  void add(Submit request, LaneOwner& lanes) override {
    // A run that is refused as it comes takes no step.
    if (!passes(request, lanes, [&] { check_inputs(graph_.plan.graph, request.inputs); })) return;
    lanes.number(request);
    if (!graph_.subgraphs.empty() && graph_.counters->shared_passes > 0)
      request.size.shared_rows = std::max(request.size.shared_rows, subgraph_rows);
    const auto place = std::ranges::upper_bound(queue, request.due.time, {},
                                                [](const Submit& queued) { return queued.due.time; });
    queue.insert(place, std::move(request));
  }

  void admit(LaneOwner& lanes) override {
    bool lacks_memory = false;
    while (!queue.empty() && !lacks_memory) {
      const auto next =
          lanes.keeps_order() ? std::ranges::min_element(queue, {}, &Submit::run) : queue.begin();
      if (!has_room(*next, lanes)) break;
      const bool may_start = passes(*next, lanes, [&] { lanes.ensure_idle_lane(); });
      lacks_memory = may_start && !reserve_memory(*next, lanes);
      if (lacks_memory) break;
      Submit request = std::move(*next);
      queue.erase(next);
      if (!may_start) continue;
      due_times_.push_back(request.due.time);
      shared_rows_ += request.size.shared_rows;
      graph_.counters->run_bytes += request.reserved_bytes;
      lanes.start(std::move(request));
    }
    if (std::exchange(waits_for_memory_, lacks_memory) && !lacks_memory) services_.memory.stop_waiting(this);
  }

  void finished(const Submit& request, const std::exception_ptr& error) override {
    due_times_.erase(std::ranges::find(due_times_, request.due.time));
    shared_rows_ -= request.size.shared_rows;
    graph_.counters->run_bytes -= request.reserved_bytes;
    if (!is_limited(request)) return;
    services_.memory.release(request.reserved_bytes);
    if (error) return;
    const int64_t peak = request.meter->peak();
    const double seen =
        peak < least_telling_bytes ? 1 : static_cast<double>(peak) / static_cast<double>(estimate(request));
    shortfall_ = std::max({1.0, seen, shortfall_.value_or(1) * shortfall_memory});
  }

 private:
  static int64_t estimate(const Submit& request) { return std::max<int64_t>(request.size.bytes, 1); }
  // A subgraph's run is a part of one that has its memory already.
  bool is_limited(const Submit& request) const { return services_.memory.limit() != 0 && !request.parent; }

  // Refuses the run, and returns false, if it may not go on or the action throws.
  bool passes(const Submit& request, LaneOwner& lanes, const auto& action) const {
    try {
      request.options.throw_if_stopped();
      lanes.check_dump();
      action();
      if (is_limited(request)) MemoryMeter(services_.memory.room()).add(request.size.bytes);
      return true;
    } catch (...) {
      lanes.refuse(request, std::current_exception());
      return false;
    }
  }

  bool has_room(const Submit& request, const LaneOwner& lanes) const {
    if (std::ssize(due_times_) >= lanes.lane_limit()) return false;
    if (graph_.plan.options.lanes != 0 || request.parent) return true;
    const int threads = services_.pool.threads();
    const int64_t rows = request.size.shared_rows;
    if (rows > 0 && shared_rows_ + rows <= shared_rows_per_thread * threads) return true;
    // One more than the threads, so that none of them waits for the supervisor.
    return std::ranges::count_if(due_times_, [&](int64_t due) { return due <= request.due.horizon(); }) <=
           threads;
  }

  bool reserve_memory(Submit& request, LaneOwner& lanes) {
    request.reserved_bytes = request.size.bytes;
    if (!is_limited(request)) return true;
    const int64_t room = services_.memory.room();
    // Until one has shown what it takes, a run with sizes that depend on data goes alone.
    const double expected = request.size.is_open && !shortfall_
                                ? INFINITY
                                : static_cast<double>(estimate(request)) * shortfall_.value_or(1);
    request.reserved_bytes = static_cast<int64_t>(std::min(expected, static_cast<double>(room)));
    request.meter = std::make_shared<MemoryMeter>(room);
    return services_.memory.reserve(request.reserved_bytes, request.due.time, this, lanes.waker());
  }

  Services& services_;
  const LoadedGraph& graph_;
  // Of the runs in flight.
  std::vector<int64_t> due_times_;
  int64_t shared_rows_ = 0;
  // How many times more memory recent runs took than their shapes told.
  std::optional<double> shortfall_;
  bool waits_for_memory_ = false;
};

// Takes a rank's micro-batches through the pipeline schedule, one pass at a time. The schedule bounds the
// lanes. Other ranks wait for this one, so none of its runs is turned away.
class PipelineAdmission final : public Admission {
 public:
  void admit(LaneOwner& lanes) override {
    if (is_in_pass_) return;
    if (schedule_.empty() && !queue.empty()) begin_step(queue.front().run_context.value());
    if (schedule_.empty()) return;
    const MicroBatchPass pass = schedule_.front();
    const bool starts_run = !pass.is_backward && pass.chunk == 0;
    if (starts_run && queue.empty()) return;
    schedule_.pop_front();
    is_in_pass_ = true;
    micro_batch_ = pass.micro_batch;
    if (starts_run) {
      lanes.ensure_idle_lane();
      lanes.number(queue.front());
      lanes.start(std::move(queue.front()));
      queue.pop_front();
    } else {
      lanes.resume(paused_lanes_.extract(micro_batch_).mapped(), error_);
    }
  }

  void paused(int lane) override {
    paused_lanes_[micro_batch_] = lane;
    is_in_pass_ = false;
  }

  void finished(const Submit& /*request*/, const std::exception_ptr& error) override {
    if (!error_) error_ = error;
    is_in_pass_ = false;
  }

 private:
  void begin_step(const RunContext& run_context) {
    const auto passes =
        one_forward_one_backward(run_context.rank->coordinates.stage, run_context.rank->layout.pipeline,
                                 run_context.micro_batches, run_context.rank->layout.interleave);
    schedule_.assign(passes.begin(), passes.end());
    error_ = nullptr;
  }

  // The passes of this step that have not begun.
  std::deque<MicroBatchPass> schedule_;
  // By micro-batch.
  std::map<int32_t, int> paused_lanes_;
  // That of the latest pass.
  int32_t micro_batch_ = 0;
  bool is_in_pass_ = false;
  // Of the step's first run to fail. The later ones must fail too, or they would update with a part missing.
  std::exception_ptr error_;
};

}  // namespace

std::optional<uint64_t> Admission::first_step() const {
  const auto first = std::ranges::min_element(queue, {}, &Submit::run);
  if (first == queue.end() || first->run == 0) return std::nullopt;
  return first->run_context.value().step;
}

std::unique_ptr<Admission> admission_for(Services& services, const LoadedGraph& graph) {
  if (graph.plan.options.training) return std::make_unique<PipelineAdmission>();
  return std::make_unique<DueAdmission>(services, graph);
}

}  // namespace actorflow
