#include "engine/dump/observer.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/cuda/gpu_executor.hpp"
#include "engine/dump/overflow.hpp"
#include "engine/mesh/rank.hpp"
#include "engine/ops/evaluation.hpp"
#include "engine/ops/operator.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/containers.hpp"
#include "engine/tensor/convert.hpp"

namespace actorflow {
namespace {

// A container is dumped as the tensors in it, each under a name of its own.
Probe part_probe(Probe whole, const std::string& suffix, DType dtype) {
  PortInfo port = *whole.port;
  port.tensor += suffix;
  for (std::string& alias : port.aliases) alias += suffix;
  port.dtype = dtype;
  whole.port = std::make_shared<const PortInfo>(std::move(port));
  return whole;
}

// Some kernels leave the rounding of their result to a conversion after them.
Tensor as_read(const PortInfo& port, const Tensor& tensor) {
  if (!port.rounding || port.rounding->dtype == tensor.dtype() || tensor.form().quantization) return tensor;
  const Tensor floats = on_host(tensor);
  return cast(convert(floats, floats.form().stored_as(*port.rounding)), tensor.dtype());
}

}  // namespace

// The tensors around a node that has just fired, and on demand those inside it.
class Observer::Firing {
 public:
  Firing(const Plan& plan, NodeId id, const Executor& executor)
      : plan_(plan), graph_(plan.graph), id_(id), executor_(executor) {}

  const Tensor& outer(ValueId id) const {
    if (graph_.value(id).is_constant()) return graph_.value(id).facts.value;
    return executor_.readable(id_, id);
  }

  RunContext run_context() const { return executor_.frame().call(id_).run_context(); }

  // An input that the node changed, or wrote its output over, is no longer there to be dumped.
  bool has(const Probe& probe) const {
    const PortInfo& port = *probe.port;
    if (port.phase == Phase::update && !run_context().ends_step()) return false;
    if (port.is_output || port.is_recomputed) return true;
    const Node& node = graph_.node(id_);
    const auto is_written = [&](const auto& write) { return node.inputs[write.first] == probe.value; };
    const bool is_overwritten = plan_.kernel(id_).may_overwrite && port.slot < std::ssize(node.outputs) &&
                                outer(node.outputs[port.slot]).bytes() == outer(probe.value).bytes();
    return !is_overwritten && std::ranges::none_of(plan_.steps[id_].writes, is_written);
  }

  const Tensor& tensor(const Probe& probe) {
    if (probe.is_updated) return run_context().rank->parameter(probe.port->node);
    if (!probe.port->is_recomputed) return outer(probe.value);
    const Value& value = graph_.node(id_).body->value(probe.value);
    if (value.is_constant()) return value.facts.value;
    if (interior_.empty()) recompute();
    return interior_[probe.value];
  }

 private:
  void recompute() {
    const Node& node = graph_.node(id_);
    std::vector<Tensor> inputs;
    inputs.reserve(node.inputs.size());
    for (ValueId id : node.inputs)
      inputs.push_back(id == absent ? Tensor() : convert(outer(id), {graph_.value(id).facts.dtype, {}}));
    interior_ = in_context([&] { return fmt::format("recomputing the inside of {} for the dump", node); },
                           [&] { return evaluate_values(*node.body, inputs, run_context()); });
  }

  const Plan& plan_;
  const Graph& graph_;
  NodeId id_;
  const Executor& executor_;
  std::vector<Tensor> interior_;
};

Observer::Observer(const Watch& watch, const DumpOptions& options, std::shared_ptr<Folder> folder,
                   Scope scope, const RunContext& run_context)
    : watch_(watch),
      options_(options),
      folder_(std::move(folder)),
      scope_(std::move(scope)),
      run_context_(run_context) {
  if (options.saves_statistics()) summaries_.resize(watch.plan.graph.value_limit());
}

std::optional<std::vector<ValueId>> Observer::values_to_copy(NodeId id) const {
  if (!watches(id)) return std::nullopt;
  std::vector<ValueId> values;
  if (options_.trigger == DumpTrigger::overflow || options_.trigger == DumpTrigger::failure ||
      !(options_.saves_tensors() || options_.saves_md5()))
    return values;
  for (const Probe& probe : watch_.targets[id].probes) {
    if (!probe.port->is_recomputed) values.push_back(probe.value);
  }
  return values;
}

Scope Observer::scope_within(NodeId id, const std::string& subgraph, int64_t trip) const {
  Scope scope = scope_;
  scope.name +=
      fmt::format("{}{}/{}", scope.name.empty() ? "" : "/", watch_.plan.graph.node(id).name, subgraph);
  scope.trips.push_back(trip);
  scope.place.insert(scope.place.end(), {watch_.targets[id].position, -1, trip});
  return scope;
}

Captures Observer::observe(NodeId id, const Executor& executor, bool has_failed) {
  if (has_failed != (options_.trigger == DumpTrigger::failure)) return {};
  Firing firing(watch_.plan, id, executor);
  if (options_.trigger == DumpTrigger::overflow) {
    if (Captures captures = capture_overflow(id, firing); !captures.empty())
      folder_->hold(std::move(captures));
    return {};
  }
  Captures captures = capture_all(watch_.targets[id].probes, firing);
  if (options_.saves_tensors() || options_.saves_md5()) return captures;
  for (Capture& capture : captures) folder_->add(std::move(capture.record));
  return {};
}

Capture Observer::observe_constant(const Probe& probe) const {
  const Tensor& tensor = watch_.plan.graph.value(probe.value).facts.value;
  return {record_of(probe, tensor), on_host(tensor)};
}

Record Observer::record_of(const Probe& probe, const Tensor& tensor) const {
  Record record{.port = probe.port,
                .scope = {scope_.name, scope_.trips},
                .place = scope_.place,
                .micro_batch = run_context_.micro_batch,
                .samples = run_context_.samples,
                .timestamp = unique_timestamp(),
                .shape = tensor.shape(),
                .stored = on(Device::host, tensor.form()),
                .is_logical = options_.is_logical};
  record.place.insert(record.place.end(), {probe.position, probe.member});
  return record;
}

Capture Observer::capture(const Probe& probe, const Tensor& tensor) {
  // The model declares floats here, and those are what can be compared with another dump.
  if (tensor.form().quantization) return capture(probe, cast(tensor, DType::float32));
  Capture capture{record_of(probe, tensor)};
  if (options_.saves_statistics()) capture.record.statistics = summarise(probe, tensor);
  if (options_.saves_statistics() && probe.port->source == Source::input)
    capture.record.checksum = checksum_of(tensor);
  if (!options_.saves_tensors() && !options_.saves_md5()) return capture;
  if (probe.port->source == Source::constant) {
    capture.data = on_host(tensor);
  } else {
    // Converting is the copy, so the tensor is read once, while it is still in cache.
    capture.data = Tensor(capture.record.written_form(), tensor.shape());
    convert_into(capture.data, tensor);
  }
  return capture;
}

Statistics Observer::summarise(const Probe& probe, const Tensor& tensor) {
  if (probe.port->is_recomputed || probe.is_updated ||
      is_container(watch_.plan.graph.value(probe.value).facts.dtype))
    return statistics_of(tensor);
  if (probe.port->source == Source::constant) {
    Watch::Summary& summary = watch_.summaries[probe.value];
    std::call_once(summary.is_made, [&] { summary.statistics = statistics_of(tensor); });
    return summary.statistics;
  }
  auto& shared = summaries_[probe.value];
  if (probe.port->is_output) shared = statistics_of(tensor);
  return shared ? *shared : statistics_of(tensor);
}

Captures Observer::capture_all(const std::vector<Probe>& probes, Firing& firing) {
  Captures captures;
  captures.reserve(probes.size());
  for (const Probe& probe : probes) {
    if (!firing.has(probe)) continue;
    const Tensor& tensor = firing.tensor(probe);
    if (!is_container(tensor.dtype())) {
      captures.push_back(capture(probe, as_read(*probe.port, tensor)));
      continue;
    }
    for (const auto& [suffix, part] : parts_of(tensor))
      captures.push_back(capture(part_probe(probe, suffix, part.dtype()), part));
  }
  return captures;
}

Captures Observer::capture_overflow(NodeId id, Firing& firing) {
  const Graph& graph = watch_.plan.graph;
  const Node& node = graph.node(id);
  if (has_trait(node, Trait::accumulates) && !run_context_.ends_step()) return {};
  if (!overflow_arises(graph, node, watch_.masks,
                       [&](ValueId value) -> const Tensor& { return firing.outer(value); }))
    return {};
  // In a fused node, blame the first member whose result does not fit the type that the node stores.
  const Watch::Target& target = watch_.targets[id];
  const Probe& result = target.probes.back();
  for (const std::vector<Probe>& member : target.suspects) {
    const Tensor& wide = firing.tensor(member.back());
    if (!dtypes::floats.contains(wide.dtype()) && !dtypes::halves.contains(wide.dtype())) continue;
    const Tensor output = cast(wide, coarser(firing.tensor(result).dtype(), wide.dtype()));
    const bool has_masks =
        watch_.masks[result.value] || std::ranges::any_of(node.inputs, [&](ValueId input) {
          return input != absent && watch_.masks[input] && has_overflowed(firing.outer(input), false);
        });
    if (!has_overflowed(output, has_masks)) continue;
    Captures captures = capture_all({member.begin(), member.end() - 1}, firing);
    captures.push_back(capture(member.back(), output));
    return captures;
  }
  return capture_all(target.probes, firing);
}

}  // namespace actorflow
