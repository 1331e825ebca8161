#include "engine/ops/evaluation.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/inference.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/tensor/strings.hpp"

namespace actorflow {
namespace {

template <class T>
std::vector<T*> pointers_to(std::span<T> items, std::span<const ValueId> ports) {
  std::vector<T*> pointers(ports.size());
  for (size_t port = 0; port < ports.size(); ++port)
    pointers[port] = ports[port] == absent ? nullptr : &items[port];
  return pointers;
}

// A float tensor as a node with `fix_precision` sees it or leaves it.
Tensor rounded_by_pin(const Node& node, const Tensor& tensor) {
  if (!node.attributes.has("fix_precision") || !(dtypes::floats | dtypes::halves).contains(tensor.dtype()))
    return tensor;
  return cast(tensor, node.attributes.text("fix_precision") == "float16" ? DType::float16 : DType::float32);
}

void own_output_strings(const Call& call) {
  for (const Tensor* output : call.outputs()) {
    if (output != nullptr) own_strings(*output);
  }
}

void run_subgraphs(Control& control, const Call& call) {
  RunContext run_context = call.run_context();
  const RandomStream trips = call.random();
  std::vector<Tensor> results;
  for (uint64_t trip = 0; auto request = control.next(call, std::move(results)); ++trip) {
    run_context.trip = trips.bits(trip);
    results = evaluate(call.attributes().graph(request->subgraph), request->inputs, run_context);
  }
}

std::vector<Tensor> gather(const Graph& graph, const std::vector<Tensor>& values,
                           std::span<const ValueId> ids) {
  std::vector<Tensor> tensors;
  for (ValueId id : ids) {
    tensors.push_back(id == absent                    ? Tensor()
                      : graph.value(id).is_constant() ? graph.value(id).facts.value
                                                      : values[id]);
  }
  return tensors;
}

}  // namespace

DType portable_dtype(const Operator& op, DType dtype) {
  return dtypes::halves.contains(dtype) && !op.dtypes.contains(dtype) ? DType::float32 : dtype;
}

Compute owning_strings(Compute kernel) {
  return [kernel = std::move(kernel)](const Call& call) {
    kernel(call);
    own_output_strings(call);
  };
}

bool has_work(std::span<Tensor* const> outputs) {
  return outputs.empty() || std::ranges::any_of(outputs, [](const Tensor* output) {
           return output != nullptr && output->count() != 0;
         });
}

std::vector<Tensor> compute_portably(const Site& site, std::vector<Tensor> inputs, RunContext run_context) {
  const Node& node = site.node();
  const Operator& op = operator_of(node);
  check<Unsupported>(op.compute || op.control, "it has no portable kernel");
  for (size_t port = 0; port < inputs.size(); ++port) {
    if (inputs[port])
      inputs[port] = convert(rounded_by_pin(node, inputs[port]), {portable_dtype(op, site.dtype(port)), {}});
  }
  std::vector<Tensor> outputs(node.outputs.size());
  for (size_t port = 0; port < outputs.size(); ++port) {
    const Facts& facts = site.output(port);
    if (site.has_output(port) && facts.has_fixed_shape())
      outputs[port] = Tensor(portable_dtype(op, facts.dtype), facts.nominal_shape());
  }

  const auto input_pointers = pointers_to<const Tensor>(inputs, node.inputs);
  const auto output_pointers = pointers_to<Tensor>(outputs, node.outputs);
  const Call call(node, input_pointers, output_pointers, run_context);
  if (op.control) {
    run_subgraphs(*op.control(call), call);
  } else if (has_work(output_pointers)) {
    op.compute(call);
    own_output_strings(call);
  }

  for (size_t port = 0; port < outputs.size(); ++port) {
    if (!site.has_output(port)) continue;
    check(static_cast<bool>(outputs[port]), "its kernel did not supply output {}", port);
    outputs[port] = cast(rounded_by_pin(node, outputs[port]), site.output(port).dtype);
  }
  return outputs;
}

std::vector<Tensor> evaluate(const Node& node, const std::vector<Tensor>& inputs, RunContext run_context) {
  if (node.body) return evaluate(*node.body, inputs, run_context);
  std::vector<Facts> facts;
  facts.reserve(inputs.size());
  for (const Tensor& input : inputs) facts.push_back(input ? Facts::of(input) : Facts{});
  const Site site = infer_shapes(node, pointers_to<const Facts>(facts, node.inputs));
  return in_context([&] { return site.describe(); },
                    [&] { return compute_portably(site, inputs, run_context); });
}

std::vector<Tensor> evaluate_values(const Graph& graph, const std::vector<Tensor>& inputs,
                                    RunContext run_context) {
  check(inputs.size() == graph.inputs().size(), "graph '{}' takes {} inputs, not {}", graph.name,
        graph.inputs().size(), inputs.size());
  std::vector<Tensor> values(graph.value_limit());
  const auto keep = [&](ValueId id, const Tensor& tensor) {
    const auto& rounded = graph.value(id).facts.rounded_to;
    values[id] = rounded ? cast(convert(tensor, *rounded), graph.value(id).facts.dtype) : tensor;
  };
  for (size_t port = 0; port < inputs.size(); ++port) keep(graph.inputs()[port], inputs[port]);
  for (NodeId id : graph.order()) {
    if (id == graph.input_node() || id == graph.output_node()) continue;
    const Node& node = graph.node(id);
    auto outputs = evaluate(node, gather(graph, values, node.inputs), run_context);
    for (size_t port = 0; port < outputs.size(); ++port) {
      if (node.outputs[port] != absent) keep(node.outputs[port], outputs[port]);
    }
  }
  return values;
}

std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs, RunContext run_context) {
  return gather(graph, evaluate_values(graph, inputs, run_context), graph.outputs());
}

}  // namespace actorflow
