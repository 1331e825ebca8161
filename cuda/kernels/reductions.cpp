// Reductions over any axes, softmax and the norms, as sweeps.
#include "cuda/offers.hpp"
#include "engine/check.hpp"
#include "engine/ops/reduction.hpp"

namespace actorflow::cuda {
namespace {

using Fold = Formula::Fold;

struct Reduction {
  std::string_view term;
  Fold fold;
  std::string_view result = "t0";
};

const std::map<std::string, Reduction> reductions{
    {"ReduceSum", {"x0", Fold::sum}},
    {"ReduceMean", {"x0", Fold::mean}},
    {"ReduceMax", {"x0", Fold::max}},
    {"ReduceMin", {"x0", Fold::min}},
    {"ReduceSumSquare", {"x0 * x0", Fold::sum}},
    {"ReduceL1", {"fabsf(x0)", Fold::sum}},
    {"ReduceL2", {"x0 * x0", Fold::sum, "sqrtf(t0)"}},
    {"ReduceLogSum", {"x0", Fold::sum, "logf(t0)"}},
    {"GlobalAveragePool", {"x0", Fold::mean}},
    {"GlobalMaxPool", {"x0", Fold::max}},
};

Launch bind_reduction(const Ports& ports, const Site& site) {
  const Reduction& reduction = reductions.at(site.node().op);
  NodeSweep sweep(ports, site, site.input(0).nominal_shape());
  if (site.node().op.starts_with("Global")) {
    sweep.reduce_from(2);
  } else {
    sweep.reduce(reduced_axes(site));
  }
  sweep.read(0);
  sweep.let(std::string(reduction.term), reduction.fold);
  sweep.write_rows(0, std::string(reduction.result));
  return sweep.launch();
}

void offer_reduction(Query& query) {
  if (!require_reals(query)) return;
  Ports ports(query);
  ports.keep_on_host_from(1);
  offer_in_each_layout(query, ports, bind_reduction);
}

Launch bind_softmax(const Ports& ports, const Site& site) {
  NodeSweep sweep(ports, site, site.input(0).nominal_shape());
  if (site.opset() < 13) {
    sweep.reduce_from(site.axis(1));
  } else {
    sweep.reduce_along(site.axis(-1));
  }
  const std::string x = sweep.read(0), shifted = sweep.let(x + " - " + sweep.let(x, Fold::max));
  const std::string weight = sweep.let("expf(" + shifted + ")"), total = sweep.let(weight, Fold::sum);
  sweep.write(0, site.node().op == "Softmax" ? fmt::format("{} * (1 / {})", weight, total)
                                             : fmt::format("{} - logf({})", shifted, total));
  return sweep.launch();
}

void offer_softmax(Query& query) {
  if (require_reals(query)) offer(query, Ports(query), bind_softmax);
}

Launch bind_norm(const Ports& ports, const Site& site) {
  const std::string& op = site.node().op;
  const bool is_by_channel = op == "InstanceNormalization";
  NodeSweep sweep(ports, site, site.input(0).nominal_shape());
  sweep.reduce_from(is_by_channel ? 2 : site.axis(-1));
  const auto parameter = [&](size_t port) {
    return is_by_channel ? sweep.read_along(port, 1) : sweep.read(port);
  };
  const std::string x = sweep.read(0), mean = op == "RMSNormalization" ? "0" : sweep.let(x, Fold::mean);
  const std::string centred = sweep.let(x + " - " + mean);
  const std::string factor =
      inverse_deviation(sweep.formula, site, sweep.let(centred + " * " + centred, Fold::mean));
  const std::string scaled = fmt::format("{} * {} * {}", centred, factor, parameter(1));
  sweep.write(0, site.has_input(2) ? scaled + " + " + parameter(2) : scaled);
  sweep.write(1, mean);
  sweep.write(2, factor);
  return sweep.launch();
}

void offer_norm(Query& query) {
  if (!require_reals(query) ||
      !query.require(query.site.attributes().integer("stash_type", 1) != onnx_code(DType::float64),
                     "it keeps its statistics in float64")) {
    return;
  }
  if (query.site.node().op == "InstanceNormalization")
    return offer_in_each_layout(query, Ports(query), bind_norm);
  offer(query, Ports(query), bind_norm);
}

Launch bind_batch_norm(const Ports& ports, const Site& site) {
  NodeSweep sweep(ports, site, site.input(0).nominal_shape());
  sweep.read(0);
  for (size_t port = 1; port <= 4; ++port) sweep.read_along(port, 1);
  sweep.write(0, fmt::format("(x0 - x3) * {} * x1 + x2", inverse_deviation(sweep.formula, site, "x4")));
  return sweep.launch();
}

void offer_batch_norm(Query& query) {
  const Site& site = query.site;
  if (require_reals(query) &&
      query.require(site.output_count() == 1 && !site.attributes().flag("training_mode"), "it is training") &&
      query.require(site.rank(0) >= 2 && site.rank(1) == 1, "it is not by channel")) {
    offer_in_each_layout(query, Ports(query), bind_batch_norm);
  }
}

const KernelRegistration registration{
    gpu_kernel("cuda.reduce", names_in(reductions), offer_reduction),
    gpu_kernel("cuda.softmax", {"Softmax", "LogSoftmax"}, offer_softmax),
    gpu_kernel("cuda.norm", {"LayerNormalization", "RMSNormalization", "InstanceNormalization"}, offer_norm),
    gpu_kernel("cuda.batch_norm", {"BatchNormalization"}, offer_batch_norm),
};

}  // namespace
}  // namespace actorflow::cuda
