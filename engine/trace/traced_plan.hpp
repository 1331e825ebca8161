#pragma once

#include <map>
#include <mutex>

#include "engine/plan/plan.hpp"
#include "engine/run/frame.hpp"
#include "engine/trace/tracer.hpp"

namespace actorflow {

/// The real shapes of one run's tensors whose sizes depend on data. Nodes may note theirs at once.
class LateShapes {
 public:
  using List = std::vector<std::pair<ValueId, Shape>>;

  /// Before a run that is being traced.
  void begin(const Plan& plan) { shapes_.resize(plan.graph.value_limit()); }
  /// After a node has fired.
  void note(const Frame& frame, const Node& node, NodeId id) {
    if (frame.binding()->firings[id].action == Binding::Action::bind_late) note_outputs(frame, node);
  }
  /// Those noted since the last call.
  List take();

 private:
  void note_outputs(const Frame& frame, const Node& node);

  // By value.
  std::vector<std::optional<Shape>> shapes_;
  std::atomic<bool> has_any_ = false;
};

/// The kernel of each node with the negotiation behind it, and the tensors between them.
PlanRecord describe_plan(const Plan& plan);
/// What its nodes do for inputs of these shapes. Sizes that depend on data, and are not listed, count as the
/// planned ones.
WorkRecord describe_work(const Plan& plan, std::span<const Shape> input_shapes,
                         const LateShapes::List& late = {});

/// Tells each trace about one plan: once, and then once for each set of input shapes. Thread-safe.
class TracedPlan {
 public:
  TracedPlan();

  /// For `ActorRecord::plan`.
  uint32_t id() const { return id_; }
  /// The label for the `start` message of a run with these inputs.
  uint32_t label(Tracer& tracer, const std::shared_ptr<const Plan>& plan, std::span<const Tensor> inputs);
  /// The label for the end of such a run, if it has sizes that depend on data, or else 0.
  uint32_t late_label(Tracer& tracer, const std::shared_ptr<const Plan>& plan, const Frame& frame,
                      LateShapes::List late);

 private:
  using Labels = std::map<std::vector<Shape>, uint32_t>;

  uint32_t id_;
  std::mutex mutex_;
  uint32_t epoch_ = 0;
  Labels labels_;
  const Labels::value_type* last_ = nullptr;
  // By a hash, since a run may have thousands of such shapes.
  std::map<size_t, uint32_t> late_labels_;
};

}  // namespace actorflow
