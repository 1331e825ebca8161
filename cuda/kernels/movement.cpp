// Operators that move, pick or generate elements, as sweeps.
#include <algorithm>
#include <numeric>

#include "cuda/offers.hpp"
#include "engine/check.hpp"
#include "engine/ops/axes.hpp"
#include "engine/ops/transposition.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow::cuda {
namespace {

Operand input_operand(const Ports& ports, const Site& site, size_t port = 0) {
  return {ports.inputs[port].dtype, ports.inputs[port].layout.strides(site.input(port).nominal_shape())};
}

Operand output_operand(const Ports& ports, const Site& site) {
  return {ports.outputs[0].dtype, ports.outputs[0].layout.strides(site.output().nominal_shape())};
}

// Fills an output from input 0, as seen through `from`.
Launch copy_to(size_t port, Operand from, const Ports& ports, const Site& site) {
  NodeSweep sweep(ports, site, site.output(port).nominal_shape());
  sweep.write(port, sweep.read(0, std::move(from)));
  return sweep.launch();
}

// Copies an input into a part of the output.
Launch copy_from(size_t port, Operand to, const Ports& ports, const Site& site) {
  NodeSweep sweep(ports, site, site.input(port).nominal_shape());
  sweep.write(0, sweep.read(port), std::move(to));
  return sweep.launch();
}

Launch fill(const Tensor& element, const Ports& ports, const Site& site) {
  const bool is_whole = (dtypes::integers | dtypes::booleans).contains(element.dtype());
  NodeSweep sweep(ports, site, site.output().nominal_shape());
  sweep.write(0, is_whole ? sweep.number(to_integers(element)[0]) : sweep.real(to_reals(element)[0]));
  return sweep.launch();
}

Launch bind_transpose(const Ports& ports, const Site& site) {
  Operand from = input_operand(ports, site);
  const Strides strides = std::exchange(from.strides, {});
  for (int64_t axis : transpose_permutation(site)) from.strides.push_back(strides[axis]);
  return copy_to(0, from, ports, site);
}

Launch bind_expand(const Ports& ports, const Site& site) {
  return copy_to(
      0, broadcast_operand(ports.inputs[0], site.input(0).nominal_shape(), site.output().nominal_shape()),
      ports, site);
}

// Each axis of the output is two: the repeats, and the input's own.
Launch bind_tile(const Ports& ports, const Site& site) {
  const Shape input = site.input(0).nominal_shape(), output = site.output().nominal_shape();
  const Operand source = input_operand(ports, site), target = output_operand(ports, site);
  Shape whole;
  Operand from{source.dtype}, to{target.dtype};
  for (size_t axis = 0; axis < input.size(); ++axis) {
    whole.insert(whole.end(), {output[axis] / input[axis], input[axis]});
    from.strides.insert(from.strides.end(), {0, source.strides[axis]});
    to.strides.insert(to.strides.end(), {input[axis] * target.strides[axis], target.strides[axis]});
  }
  NodeSweep sweep(ports, site, whole);
  sweep.write(0, sweep.read(0, from), to);
  return sweep.launch();
}

// The part of `from`, whose shape is `input`, that a Slice takes.
Operand sliced(Operand from, const Shape& input, const Shape& output, const Site& site) {
  const Integers starts = *site.integers("starts", 1),
                 steps = site.has_input(4) ? site.integers(4) : Integers(starts.size(), 1);
  for (size_t index = 0;
       const int64_t axis : distinct_axes(site.integers("axes", 3), starts.size(), input.size())) {
    const int64_t start = starts[index] + (starts[index] < 0 ? input[axis] : 0);
    from.offset += std::clamp<int64_t>(start, 0, input[axis] - 1) * from.strides[axis];
    from.strides[axis] *= output[axis] > 1 ? steps[index] : 1;
    ++index;
  }
  return from;
}

Launch bind_slice(const Ports& ports, const Site& site) {
  return copy_to(
      0,
      sliced(input_operand(ports, site), site.input(0).nominal_shape(), site.output().nominal_shape(), site),
      ports, site);
}

Launch bind_slice_gradient(const Ports& ports, const Site& site) {
  const Operand part =
      sliced(output_operand(ports, site), site.output().nominal_shape(), site.input(0).nominal_shape(), site);
  return in_turn({fill(Tensor::scalar(0.F), ports, site), copy_from(0, part, ports, site)});
}

Launch bind_concat(const Ports& ports, const Site& site) {
  const size_t axis = site.axis();
  Operand to = output_operand(ports, site);
  std::vector<Launch> parts;
  for (size_t port = 0; port < site.input_count(); ++port) {
    parts.push_back(copy_from(port, to, ports, site));
    to.offset += site.dims(port)[axis].size() * to.strides[axis];
  }
  return in_turn(std::move(parts));
}

Launch bind_split(const Ports& ports, const Site& site) {
  const size_t axis = site.axis(0);
  Operand from = input_operand(ports, site);
  std::vector<Launch> parts;
  for (size_t port = 0; port < site.output_count(); ++port) {
    if (site.has_output(port)) parts.push_back(copy_to(port, from, ports, site));
    from.offset += site.output(port).nominal_shape()[axis] * from.strides[axis];
  }
  return in_turn(std::move(parts));
}

Launch bind_pad(const Ports& ports, const Site& site) {
  const Integers pads = site.integers(1);
  if (std::ranges::any_of(pads, [](int64_t pad) { return pad < 0; })) return {};
  Operand to = output_operand(ports, site);
  to.offset = std::inner_product(to.strides.begin(), to.strides.end(), pads.begin(), int64_t{0});
  return in_turn({fill(site.has_input(2) ? site.value(2) : Tensor::scalar(0.F), ports, site),
                  copy_from(0, to, ports, site)});
}

Launch bind_triangle(const Ports& ports, const Site& site) {
  const size_t rank = site.rank(0);
  NodeSweep sweep(ports, site, site.output().nominal_shape());
  const std::string x = sweep.read(0), row = sweep.count(axis_counter(rank - 2, rank)),
                    column = sweep.count(axis_counter(rank - 1, rank));
  sweep.write(0, fmt::format("{} - {} {} {} ? {} : 0", column, row,
                             site.attributes().flag("upper", true) ? ">=" : "<=",
                             sweep.number(site.integer(1, 0)), x));
  return sweep.launch();
}

Launch bind_constant(const Ports& ports, const Site& site) {
  return fill(site.attributes().has("value") ? site.attributes().tensor("value") : Tensor::scalar(0.F), ports,
              site);
}

Launch bind_range(const Ports& ports, const Site& site) {
  NodeSweep sweep(ports, site, site.output().nominal_shape());
  const std::string index = sweep.count(axis_counter(0, 1)), start = sweep.number(site.integer(0));
  sweep.write(0, fmt::format("{} + {} * {}", start, index, sweep.number(site.integer(2))));
  return sweep.launch();
}

// Reads input 0 through `data`, moved along consecutive axes from `first_axis` by one index each.
Launch gather(const std::vector<Operand>& indices, size_t first_axis, Operand data, const Ports& ports,
              const Site& site) {
  const Shape shape = site.input(0).nominal_shape();
  if (count_of(shape) == 0) return {};
  const Strides strides = input_operand(ports, site).strides;
  NodeSweep sweep(ports, site, site.output().nominal_shape());
  data.shift = "0";
  for (size_t axis = first_axis; const Operand& component : indices) {
    const std::string index = sweep.read(1, component), size = sweep.number(shape[axis]);
    data.shift += fmt::format(" + checked({}, {}) * {}", index, size, sweep.number(strides[axis++]));
  }
  sweep.write(0, sweep.read(0, std::move(data)));
  return sweep.launch();
}

Launch bind_gather(const Ports& ports, const Site& site) {
  const size_t axis = site.axis(0);
  Operand data = input_operand(ports, site), index = input_operand(ports, site, 1);
  data.strides.insert(data.strides.erase(data.strides.begin() + axis), site.rank(1), 0);
  index.strides.insert(index.strides.begin(), axis, 0);
  index.strides.resize(data.strides.size());
  return gather({index}, axis, data, ports, site);
}

Launch bind_gather_elements(const Ports& ports, const Site& site) {
  Operand data = input_operand(ports, site);
  data.strides[site.axis(0)] = 0;
  return gather({input_operand(ports, site, 1)}, site.axis(0), data, ports, site);
}

Launch bind_gather_slices(const Ports& ports, const Site& site) {
  const int64_t batch_axes = site.attributes().integer("batch_dims", 0), depth = site.dims(1).back().size();
  Operand data = input_operand(ports, site), index = input_operand(ports, site, 1);
  index.strides.pop_back();
  const auto picked = data.strides.begin() + batch_axes;
  data.strides.insert(data.strides.erase(picked, picked + depth), index.strides.size() - batch_axes, 0);
  index.strides.resize(data.strides.size());
  std::vector<Operand> components;
  for (; index.offset < depth; ++index.offset) components.push_back(index);
  return gather(components, batch_axes, data, ports, site);
}

struct Mover {
  Launch (*bind)(const Ports&, const Site&);
  /// The leading inputs that are tensors on the device. The rest are settings.
  size_t tensors = 1;
  bool takes_any_layout = false;
};

const std::map<std::string, Mover> movers{
    {"Transpose", {bind_transpose}},
    {"Expand", {bind_expand}},
    {"Tile", {bind_tile}},
    {"Trilu", {bind_triangle}},
    {"Slice", {bind_slice, 1, true}},
    {"SliceGradient", {bind_slice_gradient, 1, true}},
    {"Split", {bind_split, 1, true}},
    {"Pad", {bind_pad, 1, true}},
    {"Concat", {bind_concat, SIZE_MAX, true}},
    {"Gather", {bind_gather, 2}},
    {"GatherElements", {bind_gather_elements, 2}},
    {"GatherND", {bind_gather_slices, 2}},
    {"ConstantOfShape", {bind_constant, 0}},
    {"Range", {bind_range, 0}},
};

bool is_plain_case(const Site& site) {
  const std::string& op = site.node().op;
  if (op == "Range") return dtypes::signed_integers.contains(site.dtype(0));
  return op != "Pad" || (site.has_input(1) && !site.has_input(3) &&
                         site.attributes().text("mode", "constant") == "constant");
}

void offer_mover(Query& query) {
  const Site& site = query.site;
  if (!query.require(is_plain_case(site), "it does not take this mode or dtype")) return;
  const Mover& mover = movers.at(site.node().op);
  Ports reduced(query), declared = Ports::declared(query);
  reduced.keep_on_host_from(mover.tensors);
  declared.keep_on_host_from(mover.tensors);
  // A launch is bound to the values of its settings.
  const BindPorts bind = [mover](const Ports& ports, const Site& real) {
    for (size_t port = mover.tensors; port < real.input_count(); ++port) {
      if (real.has_input(port) && !real.input(port).value) return Launch();
    }
    return mover.bind(ports, real);
  };

  for (const Ports& ports : {reduced, declared}) {
    if (mover.takes_any_layout) {
      offer_in_each_layout(query, ports, bind);
    } else {
      offer(query, ports, bind);
    }
    if (reduced.outputs == declared.outputs) break;
  }
}

const KernelRegistration registration{gpu_kernel("cuda.move", names_in(movers), offer_mover)};

}  // namespace
}  // namespace actorflow::cuda
