#include "engine/plan/routes.hpp"

#include <algorithm>

#include "engine/kernels/gpu_placement.hpp"
#include "engine/kernels/precision.hpp"
#include "engine/ops/operator.hpp"
#include "engine/plan/resharding.hpp"

namespace actorflow {
namespace {

// The logical axes in the order in which they vary in memory, or nothing if blocks interleave them or pad
// between them.
std::optional<std::vector<size_t>> varying_axes(const Layout& layout, const Dims& dims) {
  std::vector<size_t> axes;
  for (const auto& stored : layout.stored_axes(to_shape(dims))) {
    const bool is_block = stored.step < layout.block_size(stored.axis);
    const bool varies = is_block || stored.extent != 1 || !dims[stored.axis].is_fixed();
    if (!varies || (!axes.empty() && axes.back() == stored.axis)) continue;
    if (std::ranges::count(axes, stored.axis) != 0) return std::nullopt;
    axes.push_back(stored.axis);
  }
  for (size_t place = 1; place < axes.size(); ++place) {
    const int64_t block = layout.block_size(axes[place]);
    const Dim size = dims[axes[place]];
    if (block > 1 && (!size.is_fixed() || size.size() % block != 0)) return std::nullopt;
  }
  return axes;
}

// Padding at the very end of the source can be left behind. The target must need none.
bool has_same_bytes(const Facts& tensor, const Layout& from, const Layout& to) {
  if (!tensor.dims) return false;
  const Dims& dims = *tensor.dims;
  if (to.is_blocked() && (!all_fixed(dims) || to.stored_count(to_shape(dims)) != count_of(to_shape(dims))))
    return false;
  if (product(dims) == 1) return true;
  const auto order = varying_axes(from, dims);
  return order && order == varying_axes(to, dims);
}

}  // namespace

std::vector<Hop> route(const Facts& tensor, Form from, const Form& to) {
  if (from.sharding != to.sharding) return resharding_route(tensor, from, to);
  std::vector<Hop> hops;
  const auto bytes = [&](const Form& form) {
    const double elements = form.layout.is_blocked()
                                ? static_cast<double>(form.layout.stored_count(tensor.nominal_shape()))
                                : tensor.nominal_count();
    return elements * static_cast<double>(size_of(form.dtype));
  };
  const auto hop = [&](std::string_view op, Form next, double slowdown) {
    const double moved = slowdown * (bytes(from) + bytes(next));
    const double time = next.device != from.device        ? transfer_ns(bytes(from))
                        : is_on_gpu(from) && slowdown > 0 ? gpu_kernel_ns(moved)
                                                          : traffic_ns(moved);
    hops.push_back({op, next, firing_cost(time)});
    from = next;
  };
  const auto store_as = [&](const Form& storage) {
    if (from.stored_as(storage) == from) return;
    hop(storage.quantization ? "Quantize"
        : from.quantization  ? "Dequantize"
                             : "Cast",
        from.stored_as(storage), 1);
  };
  // Between devices, it is the GPU that converts.
  if (is_on_gpu(to) && !is_on_gpu(from)) hop(to_device_op, on(Device::cuda, from), 1);

  if (is_wider(from.dtype, tensor.dtype)) store_as({tensor.dtype});
  if (tensor.rounded_to) store_as(*tensor.rounded_to);
  if (size_of(to.dtype) < size_of(from.dtype)) store_as(to);
  if (from.layout != to.layout) {
    const bool relabels = has_same_bytes(tensor, from.layout, to.layout);
    hop(relabels ? "EquivFormat" : "TransData",
        Form{.layout = to.layout, .device = from.device}.stored_as(from), relabels ? 0 : 3);
  }
  store_as(to);
  if (from.device != to.device) hop(to_host_op, on(Device::host, from), 1);
  return hops;
}

Cost route_cost(const Facts& tensor, const Form& from, const Form& to) {
  Cost cost = 0;
  for (const Hop& hop : route(tensor, from, to)) cost += hop.cost;
  return cost;
}

bool is_negotiated(const Graph& graph, Use use) {
  const Node& node = graph.node(use.node);
  const ValueId value = node.inputs[use.port];
  // Inside a fused node, a weight is an input whose facts are constant.
  if (graph.producer(value) == nullptr ||
      (graph.value(value).producer == graph.input_node() && graph.value(value).facts.is_constant()))
    return false;
  return operator_of(node).kind != Kind::reads_shape;
}

size_t output_port(const Graph& graph, ValueId value) {
  const auto& outputs = graph.producer(value)->outputs;
  return std::ranges::find(outputs, value) - outputs.begin();
}

}  // namespace actorflow
