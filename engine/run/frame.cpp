#include "engine/run/frame.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/cuda/device_run.hpp"
#include "engine/ops/evaluation.hpp"
#include "engine/ops/inference.hpp"
#include "engine/run/nans.hpp"
#include "engine/tensor/bools.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/tensor/memory.hpp"
#include "engine/train/rank.hpp"

namespace actorflow {

Frame::Frame(const Plan& plan)
    : plan_(plan),
      tensors_(plan.graph.value_limit()),
      ports_(plan.graph.node_limit()),
      readers_left_(plan.graph.value_limit()),
      has_visible_bits_(nodes_with_visible_bits(plan)) {
  const Graph& graph = plan.graph;
  for (NodeId id : plan.order) {
    for (ValueId input : graph.node(id).inputs) {
      const bool is_constant = input != absent && graph.value(input).is_constant();
      ports_[id].inputs.push_back(is_constant ? &graph.value(input).facts.value : nullptr);
    }
    for (ValueId output : graph.node(id).outputs)
      ports_[id].outputs.push_back(output == absent ? nullptr : &tensors_[output]);
  }
  if (plan.options.target == Target::cuda) device_ = std::make_unique<DeviceRun>(plan, *this);
}

Frame::~Frame() = default;

void Frame::begin(std::vector<Tensor> inputs, Moment moment, BindingCache& bindings) {
  const Graph& graph = plan_.graph;
  inputs_ = std::move(inputs);
  for (Tensor& input : inputs_) input = with_canonical_bools(std::move(input));
  moment_ = moment;
  if (!binding_ || !binding_->fits(inputs_)) rebind(bindings.get(plan_, inputs_));
  for (size_t port = 0; port < inputs_.size(); ++port) {
    const ValueId id = graph.inputs()[port];
    if (!is_on_gpu(graph.value(id).form)) tensors_[id] = convert(inputs_[port], graph.value(id).form);
  }
  for (ValueId id : binding_->transients)
    readers_left_[id].store(static_cast<int32_t>(graph.value(id).uses.size()), std::memory_order_relaxed);
  if (device_) device_->begin(binding_, inputs_, moment.rank);
}

void Frame::rebind(std::shared_ptr<const Binding> binding) {
  binding_.reset();
  if (binding->arena_bytes > arena_bytes_) {
    arena_.reset();
    arena_bytes_ = -1;
    arena_ = allocate(binding->arena_bytes);
    arena_bytes_ = binding->arena_bytes;
  }
  std::byte* const device_arena = device_ ? device_->arena(binding->device_arena_bytes) : nullptr;
  for (ValueId id = 0; id < plan_.graph.value_limit(); ++id) {
    const Binding::Place& place = binding->places[id];
    const Form& form = plan_.graph.value(id).form;
    tensors_[id] = place.offset ? Tensor(form, *place.shape,
                                         (is_on_gpu(form) ? device_arena : arena_.get()) + *place.offset)
                                : place.known;
  }
  binding_ = std::move(binding);
}

void Frame::fire(NodeId id) { device_ ? device_->fire(id) : fire_on(id, nullptr); }

void Frame::fire_on(NodeId id, DeviceQueue* queue) {
  const Binding::Firing& firing = binding_->firings[id];
  if (firing.action == Binding::Action::none) return;
  Moment moment = moment_;
  moment.queue = queue;
  const Call call(plan_.graph.node(id), ports_[id].inputs, ports_[id].outputs, moment);
  if (firing.action == Binding::Action::bind_late) return fire_late(id, call);
  in_context([&] { return call.describe(); },
             [&] {
               if (firing.action == Binding::Action::view) {
                 const ValueId output = call.node().outputs[0];
                 tensors_[output] = call.input(0).reshaped(*binding_->places[output].shape,
                                                           plan_.graph.value(output).form.layout);
                 return;
               }
               if (firing.action == Binding::Action::allocate) allocate_outputs(id);
               firing.launch(call);
               settle_nans(id);
             });
}

void Frame::allocate_outputs(NodeId id) {
  for (ValueId output : plan_.graph.node(id).outputs) {
    if (output == absent || !binding_->places[output].is_transient()) continue;
    tensors_[output] = Tensor(plan_.graph.value(output).form, *binding_->places[output].shape);
  }
}

void Frame::fire_late(NodeId id, const Call& call) {
  const Graph& graph = plan_.graph;
  const Node& node = call.node();
  std::vector<Facts> actual(node.inputs.size());
  auto inputs = input_facts(graph, node);
  for (size_t port = 0; port < inputs.size(); ++port) {
    if (graph.producer(node.inputs[port]) == nullptr) continue;
    const Tensor& tensor = call.input(port);
    actual[port] = {inputs[port]->dtype, to_dims(tensor.shape()),
                    tensor.layout().is_default() && !is_on_gpu(tensor) ? tensor : Tensor()};
    inputs[port] = &actual[port];
  }
  const Site site = infer_shapes(node, std::move(inputs));

  const Storage storage = plan_.kernel(id).storage;
  const auto context = [&] { return site.describe(); };
  in_context(context, [&] {
    for (size_t port = 0; port < node.outputs.size(); ++port) {
      if (!site.has_output(port) || !site.output(port).has_fixed_shape() || storage == Storage::supplied)
        continue;
      const Form& form = graph.value(node.outputs[port]).form;
      Shape shape = site.output(port).nominal_shape();
      tensors_[node.outputs[port]] = storage == Storage::view
                                         ? call.input(0).reshaped(std::move(shape), form.layout)
                                         : Tensor(form, std::move(shape));
    }
  });
  if (storage == Storage::view || !has_work(call.outputs())) return;
  const Launch launch = bind_step(plan_, id, site);
  in_context(context, [&] {
    launch(call);
    for (const Tensor* output : call.outputs())
      check(output == nullptr || *output, "its kernel did not supply an output");
    settle_nans(id);
  });
}

void Frame::settle_nans(NodeId id) const {
  if (!has_visible_bits_[id]) return;
  for (const Tensor* output : ports_[id].outputs) {
    if (output != nullptr && *output) canonicalize_nans(*output);
  }
}

void Frame::commit(NodeId id) const {
  moment_.rank->has_written = true;
  for (const auto& [port, name] : plan_.steps[id].writes) {
    const Tensor &written = *ports_[id].inputs[port], &parameter = moment_.rank->parameter(name);
    if (written.bytes() == parameter.bytes()) continue;
    device_ ? device_->commit(id, parameter, written) : convert_into(parameter, written);
  }
}

void Frame::release_inputs(NodeId id) {
  for (ValueId input : binding_->firings[id].transient_inputs) {
    if (readers_left_[input].fetch_sub(1, std::memory_order_acq_rel) == 1) tensors_[input] = {};
  }
}

std::vector<Tensor> Frame::take_outputs() {
  std::vector<Tensor> outputs;
  outputs.reserve(plan_.graph.outputs().size());
  for (const Tensor* output : ports_[plan_.graph.output_node()].inputs) outputs.push_back(*output);
  if (device_) device_->hand_over(outputs);
  for (ValueId id : binding_->transients) tensors_[id] = {};
  // What is still shared is an input, a constant, a variable or another output.
  for (Tensor& output : outputs) {
    if (output.owner().use_count() != 1) output = output.clone();
  }
  return outputs;
}

void Frame::end() {
  inputs_.clear();
  if (device_) device_->end();
  if (!binding_) return;
  for (ValueId id : binding_->transients) tensors_[id] = {};
}

}  // namespace actorflow
