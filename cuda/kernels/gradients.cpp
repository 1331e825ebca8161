// Cross-entropy, and the operators of the backward pass that are no ordinary ones.
#include <algorithm>

#include <array>

#include "cuda/offers.hpp"
#include "device_sources.hpp"
#include "engine/check.hpp"

namespace actorflow::cuda {
namespace {

using Fold = Formula::Fold;

// A tensor with one element for each case, beside the logits.
Operand by_case(const Form& form, const Site& site) {
  Shape cases = site.input(0).nominal_shape();
  const Shape whole = cases;
  cases[site.axis()] = 1;
  return broadcast_operand(form, cases, whole);
}

std::string ignored_label(NodeSweep& sweep, const Site& site) {
  return sweep.number(site.attributes().integer("ignore_label", -100));
}

Launch bind_cross_entropy(const Ports& ports, const Site& site) {
  const Shape logits = site.input(0).nominal_shape(), cases = site.input(1).nominal_shape();
  const size_t axis = site.axis();
  NodeSweep rows(ports, site, logits);
  rows.reduce_along(axis);
  const std::string x = rows.read(0), peak = rows.let(x, Fold::max);
  rows.write_rows(
      2, fmt::format("{} + logf({})", peak, rows.let(fmt::format("expf({} - {})", x, peak), Fold::sum)));

  NodeSweep totals(ports, site, cases);
  totals.reduce_from(0);
  const std::string label = totals.read(1), ignored = ignored_label(totals, site),
                    classes = totals.number(logits[axis]);
  Operand labelled{ports.inputs[0].dtype, row_major_strides(logits)};
  labelled.shift = fmt::format("{0} == {1} ? 0 : checked({0} < 0 ? {2} : {0}, {2}) * {3}", label, ignored,
                               classes, totals.number(labelled.strides[axis]));
  labelled.strides.erase(labelled.strides.begin() + axis);
  const std::string logit = totals.read(0, labelled), log_sum = totals.read_output(2);
  totals.write(0,
               totals.let(fmt::format("{} == {} ? 0 : {} - {}", label, ignored, log_sum, logit), Fold::sum));
  totals.write(1, totals.let(fmt::format("float({} != {})", label, ignored), Fold::sum));
  return count_of(cases) == 0 ? Launch() : in_turn({rows.launch(), totals.launch()});
}

Launch bind_entropy_gradient(const Ports& ports, const Site& site) {
  NodeSweep sweep(ports, site, site.input(0).nominal_shape());
  const std::string logit = sweep.read(0), label = sweep.read(1, by_case(ports.inputs[1], site)),
                    log_sum = sweep.read(2, by_case(ports.inputs[2], site)), seed = sweep.read(3),
                    own_class = sweep.count(axis_counter(site.axis(), site.rank(0)));
  sweep.write(0, fmt::format("{0} == {1} ? 0 : {2} * (expf({3} - {4}) - ({0} == {5}))", label,
                             ignored_label(sweep, site), seed, logit, log_sum, own_class));
  return sweep.launch();
}

// A sum over a batch, and a seed, would overflow fp16.
template <auto Bind>
void offer_loss(Query& query) {
  if (require_reals(query)) offer(query, Ports::declared(query), Bind);
}

// One sweep along the rows gives the input's gradient and leaves each row's statistics in scratch memory, for
// one down the columns.
Launch bind_norm_gradient(const Ports& ports, const Site& site) {
  const int64_t count = count_of(site.input(0).nominal_shape()),
                length = count_of(site.input(1).nominal_shape());
  if (count == 0) return {};
  const Shape shape{count / length, length};
  const Strides whole{length, 1}, by_column{0, 1};
  const Operand x{ports.inputs[0].dtype, whole}, scale{ports.inputs[1].dtype, by_column},
      slope{ports.inputs[2].dtype, whole}, means{DType::float32, {2, 0}}, factors{DType::float32, {2, 0}, 1};

  Formula row;
  const auto centre = [&](const std::string& text) {
    return site.attributes().flag("centres") ? row.let(text, Fold::mean) : "0";
  };
  const std::string mean = centre("x0"), centred = row.let("x0 - " + mean);
  const std::string factor = inverse_deviation(row, site, row.let(centred + " * " + centred, Fold::mean));
  const std::string normal = row.let(centred + " * " + factor), drift = centre("x1 * x2"),
                    projection = row.let("x1 * x2 * " + normal, Fold::mean);
  row.results = {fmt::format("{} * (x1 * x2 - {} - {} * {})", factor, drift, normal, projection), mean,
                 factor};
  const Sweep along(
      {shape, {x, scale, slope}, {{ports.outputs[0].dtype, whole}, means, factors}, {false, true}}, row);

  Formula column;
  column.results = {column.let("x1 * (x0 - x2) * x3", Fold::sum), column.let("x1", Fold::sum)};
  const Sweep down({shape,
                    {x, slope, means, factors},
                    {{ports.outputs[1].dtype, by_column}, {ports.outputs[2].dtype, by_column}},
                    {true, false}},
                   column);
  return [along, down, rows = shape[0]](const Call& call) {
    const std::byte *moments = Queue::of(call).scratch(2 * rows * size_of(DType::float32)),
                    *input = call.input(0).bytes(), *gradient = call.input(2).bytes();
    along(call, {input, call.input(1).bytes(), gradient, call.output().bytes(), moments, moments});
    down(call, {input, gradient, moments, moments, call.output(1).bytes(), call.output(2).bytes()});
  };
}

Launch bind_sum_to(const Ports& ports, const Site& site) {
  const Shape whole = site.input(0).nominal_shape(), kept = site.output().nominal_shape();
  std::vector<bool> reduced(whole.size(), true);
  std::transform(kept.rbegin(), kept.rend(), reduced.rbegin(), [](int64_t size) { return size == 1; });
  NodeSweep sweep(ports, site, whole);
  sweep.reduce(reduced);
  sweep.write(0, sweep.let(sweep.read(0), Fold::sum));
  return sweep.launch();
}

// The forward pass has checked the indices.
Launch bind_gather_gradient(const Ports& ports, const Site& site) {
  constexpr int64_t warps = 4, slab = 128;
  const Shape data = site.output().nominal_shape();
  const AxisSplit split = split_at(data, resolve_axis(site.attributes().integer("axis", 0), data.size()));
  if (ports.inputs[0].dtype != ports.outputs[0].dtype) return {};
  const DeviceKernel kernel(fmt::format("using Element = {};\nusing Pick = {};\n{}",
                                        type_name(ports.inputs[0].dtype), type_name(ports.inputs[1].dtype),
                                        sources::gather_gradient));
  return [kernel, split](const Call& call) {
    kernel.launch(Queue::of(call), divide_up(split.outer * split.size * divide_up(split.inner, slab), warps),
                  32 * warps,
                  std::array{word_of(call.input(0).bytes()), word_of(call.input(1).bytes()),
                             word_of(call.output().bytes()), split.outer, split.size, split.inner,
                             call.input(1).count()});
  };
}

// The inputs from `Tensors` on are sizes.
template <auto Bind, size_t Tensors>
void offer_gradient(Query& query) {
  if (!require_reals(query)) return;
  Ports ports(query);
  ports.keep_on_host_from(Tensors);
  offer(query, ports, Bind);
}

const KernelRegistration registration{
    gpu_kernel("cuda.cross_entropy", {"CrossEntropy"}, offer_loss<bind_cross_entropy>),
    gpu_kernel("cuda.cross_entropy", {"CrossEntropyGradient"}, offer_loss<bind_entropy_gradient>),
    gpu_kernel("cuda.norm_gradient", {"LayerNormGradient"}, offer_gradient<bind_norm_gradient, 3>),
    gpu_kernel("cuda.sum_to", {"SumTo"}, offer_gradient<bind_sum_to, 1>),
    gpu_kernel("cuda.gather_gradient", {"GatherGradient"}, offer_gradient<bind_gather_gradient, 2>),
};

}  // namespace
}  // namespace actorflow::cuda
