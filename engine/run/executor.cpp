#include "engine/run/executor.hpp"

#include <utility>

#include "engine/mesh/rank.hpp"
#include "engine/run/needed_nodes.hpp"
#include "engine/run/request.hpp"
#include "engine/tensor/convert.hpp"

namespace actorflow {

void Executor::choose_outputs(const Texts* names) {
  chosen_ports_.reset();
  is_needed_.clear();
  if (names == nullptr) return;
  std::vector<size_t>& ports = chosen_ports_.emplace();
  for (const std::string& name : *names)
    ports.push_back(port_named(plan_.graph.output_names(), name, "output"));
  // A GPU replays one recording of the whole graph.
  if (plan_.options.target != Target::cuda) is_needed_ = needed_nodes(plan_, *frame_.binding(), ports);
}

void Executor::commit(NodeId id) {
  const Call call = frame_.call(id);
  Rank& rank = *call.run_context().rank;
  rank.has_written = true;
  for (const auto& [port, name] : plan_.steps[id].writes) {
    const Tensor &written = call.input(port), &parameter = rank.parameter(name);
    if (written.bytes() != parameter.bytes()) store(id, parameter, written);
  }
}

void Executor::store(NodeId /*id*/, const Tensor& parameter, const Tensor& written) {
  convert_into(parameter, written);
}

std::vector<Tensor> Executor::take_outputs() {
  std::vector<Tensor> outputs;
  outputs.reserve(plan_.graph.outputs().size());
  const Call call = frame_.call(plan_.graph.output_node());
  for (const Tensor* output : call.inputs()) outputs.push_back(*output);
  hand_over(outputs);
  if (chosen_ports_) {
    const std::vector<Tensor> all = std::exchange(outputs, {});
    for (size_t port : *chosen_ports_) outputs.push_back(all[port]);
  }
  frame_.release_transients();
  // What is still shared is an input, a constant, a variable or another output.
  for (Tensor& output : outputs) {
    if (output.owner().use_count() != 1) output = output.clone();
  }
  return outputs;
}

}  // namespace actorflow
