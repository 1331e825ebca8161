#pragma once

#include <map>
#include <mutex>

#include "engine/plan/plan.hpp"
#include "engine/trace/tracer.hpp"

namespace actorflow {

/// The kernel of each node, and the negotiation behind it.
std::vector<NodeRecord> describe_nodes(const Plan& plan);
/// What its nodes do for inputs of these shapes. Sizes that depend on data count as the planned ones.
WorkRecord describe_work(const Plan& plan, std::span<const Shape> input_shapes);

/// Tells each trace about one plan: once, and then once for each set of input shapes. Thread-safe.
class TracedPlan {
 public:
  TracedPlan();

  /// For `ActorRecord::plan`.
  uint32_t id() const { return id_; }
  /// The label for the `start` message of a run with these inputs.
  uint32_t label(Tracer& tracer, const std::shared_ptr<const Plan>& plan, std::span<const Tensor> inputs);

 private:
  using Labels = std::map<std::vector<Shape>, uint32_t>;

  uint32_t id_;
  std::mutex mutex_;
  uint32_t epoch_ = 0;
  Labels labels_;
  const Labels::value_type* last_ = nullptr;
};

}  // namespace actorflow
