#include "engine/cluster/stage_memory.hpp"

#include <algorithm>
#include <ranges>

#include "engine/cluster/sized_stage.hpp"
#include "engine/mesh/parameters.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

bool is_read_as_halves(const SizedStage& stage, ValueId id) {
  return std::ranges::any_of(stage.graph().value(id).uses, [&](Use use) {
    return stage.phase(use.node) != Phase::update && stage.is_halved(use.node);
  });
}

void count_lasting(const SizedStage& stage, StageMemory& memory) {
  const Graph& graph = stage.graph();
  for (ValueId id = 0; id < graph.value_limit(); ++id) {
    const Node* producer = graph.producer(id);
    if (producer == nullptr) {
      if (!graph.value(id).uses.empty()) memory.weights += stage.bytes(id, is_read_as_halves(stage, id));
    } else if (has_trait(*producer, Trait::accumulates)) {
      memory.gradients += stage.bytes(id, false);
    } else if (has_trait(*producer, Trait::parameter)) {
      (ParameterInfo(*producer).role == Role::moment ? memory.optimizer : memory.weights) +=
          stage.bytes(id, false) + (is_read_as_halves(stage, id) ? stage.bytes(id, true) : 0);
    }
  }
}

// By value, the place in the order of the last node that needs its memory.
std::vector<size_t> last_needs(const SizedStage& stage) {
  std::vector<size_t> last(stage.graph().value_limit());
  for (size_t place = stage.order().size(); place-- > 0;) {
    const NodeId id = stage.order()[place];
    const Node& node = stage.graph().node(id);
    if (stage.is_view(id)) last[node.inputs[0]] = std::max(last[node.inputs[0]], last[node.outputs[0]]);
    if (!stage.has_work(id)) continue;
    for (ValueId input : node.inputs) {
      if (input != absent) last[input] = std::max(last[input], place);
    }
  }
  return last;
}

// The update works in place, in the parameters and the sums of their gradients.
void count_activations(const SizedStage& stage, StageMemory& memory) {
  const std::vector<size_t> last = last_needs(stage);
  std::vector<double> freed_after(stage.order().size());
  double alive = 0;
  for (size_t place = 0; place < stage.order().size(); ++place) {
    const NodeId id = stage.order()[place];
    if (stage.phase(id) == Phase::update) break;
    const Node& node = stage.graph().node(id);
    const bool allocates =
        !stage.is_view(id) && !has_trait(node, Trait::parameter) && !has_trait(node, Trait::accumulates);
    for (ValueId output : node.outputs) {
      if (!allocates || output == absent) continue;
      const double bytes = stage.bytes(output, stage.is_halved(id));
      alive += bytes;
      freed_after[std::max(place, last[output])] += bytes;
    }
    memory.working = std::max(memory.working, alive);
    alive -= freed_after[place];
    if (stage.phase(id) == Phase::forward) memory.kept = alive;
  }
}

}  // namespace

StageMemory memory_of(const SizedStage& stage) {
  StageMemory memory;
  count_lasting(stage, memory);
  count_activations(stage, memory);
  return memory;
}

}  // namespace actorflow
