#include "engine/cluster/step_work.hpp"

#include <algorithm>
#include <cmath>

#include "engine/check.hpp"
#include "engine/cluster/sized_stage.hpp"
#include "engine/ops/inference.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

constexpr int64_t max_passes = 1 << 21;
// A node that does more is a product of some kind.
constexpr double max_operations_for_an_element = 32;

// Other arithmetic counts as one square matmul with as many results.
Matmuls products_of(const Site& site, double operations) {
  const Shape shape = site.output().nominal_shape();
  const double results = site.output().nominal_count();
  const std::string& op = site.node().op;
  const bool gives_matrices = shape.size() >= 2 && (op == "MatMul" || op.ends_with("Gemm"));
  const double columns = gives_matrices ? static_cast<double>(shape.back()) : std::sqrt(results);
  const bool is_stack = gives_matrices && site.input(1).nominal_shape().size() > 2;
  const double rows = is_stack ? static_cast<double>(shape[shape.size() - 2]) : results / columns;
  return {results / (rows * columns), rows, columns, operations / (2 * results)};
}

void add_arithmetic(const Site& site, NodeWork& work) {
  if (const Subgraph& body = site.node().body) {
    for (NodeId id : body->order()) {
      if (id == body->input_node() || id == body->output_node()) continue;
      add_arithmetic(infer_shapes(body->node(id), input_facts(*body, body->node(id), site.interior)), work);
    }
    return;
  }
  const Operator& op = operator_of(site.node());
  if (op.kind == Kind::view || op.kind == Kind::moves_data || op.kind == Kind::reads_shape) return;
  const double results = site.output().nominal_count();
  const double elements = std::max(results, site.has_input(0) ? site.input(0).nominal_count() : 0);
  const double operations = op.work && site.output().dims ? op.work(site) : 0;
  if (operations > max_operations_for_an_element * elements) {
    work.products.push_back(products_of(site, operations));
  } else {
    work.elements += elements;
  }
}

double port_bytes(const SizedStage& stage, std::span<const ValueId> ports, bool is_halved) {
  double total = 0;
  for (ValueId id : ports) total += stage.bytes(id, is_halved);
  return total;
}

double memory_traffic(const SizedStage& stage, NodeId id) {
  const Node& node = stage.graph().node(id);
  const bool is_halved = stage.is_halved(id);
  const double read = port_bytes(stage, node.inputs, is_halved);
  const double written = port_bytes(stage, node.outputs, is_halved);
  if (node.body) return read + written;
  if (has_trait(node, Trait::accumulates)) {
    const NodeId source = stage.graph().value(node.inputs[0]).producer;
    return stage.bytes(node.inputs[0], source != absent && stage.is_halved(source)) + 2 * written;
  }
  const Operator& op = operator_of(node);
  if (op.kind == Kind::moves_data) return std::min(read, written) + written;
  if (op.writes.empty()) return read + written;
  double changed = 0;
  for (size_t port : op.writes)
    changed += port < node.inputs.size() ? stage.bytes(node.inputs[port], false) : 0;
  return read + changed;
}

Communication communication_of(const Node& node) {
  const auto kind = collective_of_operator(node.op);
  check<Unsupported>(kind.has_value(), "{} cannot be simulated", node);
  return {*kind, group_named(node.attributes.text("group")), node.attributes.integers("stages", Integers{})};
}

NodeWork work_of(const SizedStage& stage, NodeId id) {
  const Node& node = stage.graph().node(id);
  NodeWork work{.name = node.name, .op = node.op, .module = node.module, .is_halved = stage.is_halved(id)};
  if (!node.body && operator_of(node).kind == Kind::collective) {
    work.communication = communication_of(node);
    const bool gathers = row_of(work.communication->kind).gathers();
    work.bytes = port_bytes(stage, gathers ? node.outputs : node.inputs, work.is_halved);
    return work;
  }
  work.bytes = memory_traffic(stage, id);
  work.is_halved |= node.inputs[0] != absent && dtypes::halves.contains(stage.facts(node.inputs[0]).dtype);
  add_arithmetic(stage.site(id), work);
  return work;
}

StageWork work_of(const SizedStage& stage) {
  StageWork work{.memory = memory_of(stage)};
  std::vector<int32_t> writers(stage.graph().value_limit(), absent);
  for (NodeId id : stage.order()) {
    const Node& node = stage.graph().node(id);
    if (stage.is_view(id)) writers[node.outputs[0]] = writers[node.inputs[0]];
    if (!stage.has_work(id)) continue;
    const auto place = static_cast<int32_t>(work.nodes.size());
    NodeWork& own = work.nodes.emplace_back(work_of(stage, id));
    for (ValueId input : node.inputs) {
      if (input != absent && writers[input] != absent) own.needs.push_back(writers[input]);
    }
    for (ValueId output : node.outputs) {
      if (output != absent) writers[output] = place;
    }
    if (stage.phase(id) == Phase::forward) work.first_backward = place + 1;
    if (stage.phase(id) != Phase::update) work.first_update = place + 1;
  }
  return work;
}

}  // namespace

double NodeWork::operations() const {
  double total = 0;
  for (const Matmuls& part : products) total += part.operations();
  return total;
}

StepWork::StepWork(std::span<const Graph> stages, const ParallelLayout& layout, int64_t batch,
                   Precision precision)
    : layout_(layout), batch_(batch), precision_(precision) {
  check<Unsupported>(layout.context == 1 && layout.experts == 1 && layout.interleave == 1,
                     "--context, --experts and --interleave cannot be simulated");
  micro_batch_ =
      layout.micro_batch > 0 ? std::min(layout.micro_batch, share(0)) : divide_up(share(0), layout.pipeline);
  const int64_t count = divide_up(share(0), micro_batch_);
  check(count <= max_passes / layout.pipeline,
        "{} micro-batches on each of {} stages are too many to simulate", count, layout.pipeline);
  micro_batches_ = static_cast<int32_t>(count);
  for (int64_t own : {share(0), share(layout.data() - 1)}) {
    for (int32_t index : {0, micro_batches_ - 1}) {
      const auto [entry, is_new] = by_samples_.try_emplace(samples(own, index));
      if (!is_new) continue;
      for (const Graph& stage : stages)
        entry->second.push_back(work_of(SizedStage(stage, entry->first, precision)));
    }
  }
}

int64_t StepWork::share(int copy) const {
  return batch_ / layout_.data() + (copy < batch_ % layout_.data() ? 1 : 0);
}

// A micro-batch with no samples runs a dummy.
int64_t StepWork::samples(int64_t share, int32_t micro_batch) const {
  return std::clamp<int64_t>(share - micro_batch * micro_batch_, 1, micro_batch_);
}

const StageWork& StepWork::of(int stage, int64_t share, int32_t micro_batch) const {
  return by_samples_.at(samples(share, micro_batch))[stage];
}

}  // namespace actorflow
