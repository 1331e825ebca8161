// Parameters on the device, and the step that moves them: sums over micro-batches, the norm and the
// optimisers.
#include "cuda/offers.hpp"
#include "engine/check.hpp"
#include "engine/mesh/rank.hpp"
#include "engine/ops/optimizer_ports.hpp"

namespace actorflow::cuda {
namespace {

// Offers it once for each layout that a weight may have, which all the ports of that rank take.
void offer_in_weight_layouts(Query& query, const BindPorts& bind, Storage storage = Storage::filled) {
  const Site& site = query.site;
  const size_t rank = site.has_input(0) ? site.rank(0) : site.output().nominal_shape().size();
  for (const Layout& layout : weight_layouts(Target::cuda, rank)) {
    Ports ports = Ports::declared(query);
    ports.set_layout(site, rank, layout);
    Candidate candidate = candidate_for(query, ports, bind);
    candidate.storage = storage;
    candidate.may_overwrite = site.node().op == "Accumulate";
    query.offer(std::move(candidate));
  }
}

bool require_training(Query& query) {
  return query.require(query.context.options.training != nullptr, "it needs a training job");
}

Launch bind_parameter(const Ports& /*ports*/, const Site& /*site*/) {
  return [](const Call& call) { call.set_output(0, call.run_context().rank->parameter(call.node().name)); };
}

void offer_parameter(Query& query) {
  if (require_training(query)) offer_in_weight_layouts(query, bind_parameter, Storage::supplied);
}

Launch bind_accumulate(const Ports& ports, const Site& site) {
  const Operand each{ports.inputs[0].dtype, {1}};
  Space space{{count_of(site.input(0).nominal_shape())}, {each, each}, {each}};
  if (site.has_input(1)) space.inputs.push_back({ports.inputs[1].dtype, {0}});
  const Sweep sweep(space, {{}, {fmt::format("(n0 ? x1 : 0) + x0{}", site.has_input(1) ? " * x2" : "")}}, 1);
  return [sweep](const Call& call) {
    const RunContext& run_context = call.run_context();
    const Tensor& term = call.input(0);
    if (run_context.micro_batches == 1 && !call.has_input(1) && term.bytes() == call.output().bytes()) return;
    Tensor& sum = run_context.rank->running_sum(call.node().name);
    if (!sum && !run_context.ends_step()) sum = Tensor(term.form(), term.shape());
    const bool has_earlier = run_context.micro_batch > 0;
    std::vector<const void*> arrays{term.bytes(), (has_earlier ? sum : term).bytes()};
    if (call.has_input(1)) arrays.push_back(call.input(1).bytes());
    arrays.push_back((run_context.ends_step() ? call.output() : sum).bytes());
    sweep(call, arrays, {Word{has_earlier}});
  };
}

void offer_accumulate(Query& query) {
  if (require_training(query)) offer_in_weight_layouts(query, bind_accumulate);
}

Launch bind_squares(const Ports& ports, const Site& site) {
  NodeSweep sweep(ports, site, site.input(0).nominal_shape());
  sweep.reduce_from(0);
  sweep.read(0);
  sweep.write(0, sweep.let("double(x0) * x0", Formula::Fold::wide_sum));
  return sweep.launch();
}

void offer_squares(Query& query) {
  if (query.require(query.site.dtype(0) == DType::float32, "it takes float32"))
    offer_in_weight_layouts(query, bind_squares);
}

Launch bind_factor(const Ports& ports, const Site& site) {
  NodeSweep sweep(ports, site, {});
  const std::string loss = sweep.read(0), count = sweep.read(1), unseed = sweep.read(2),
                    squares = site.has_input(3) ? sweep.read(3) : "0.0";
  const std::string to_mean = sweep.let(unseed + " / " + count),
                    norm = sweep.let(fmt::format("{} * sqrt({})", to_mean, squares));
  const double limit = site.attributes().real("clip_norm");
  const std::string clip =
      limit > 0 ? fmt::format("fmin(1.0, {} / ({} + 1e-6))", sweep.real(limit), norm) : "1";
  sweep.write(0, fmt::format("is_finite({} + {}) ? {} * {} : INFINITE * 0", loss, norm, to_mean, clip));
  sweep.write(1, norm);
  return sweep.launch();
}

// As in engine/kernels/optimizers.cpp. Its scalars are on the device, so the kernel works its rates out.
class Update {
 public:
  Update(const Ports& ports, const Site& site)
      : attributes_(site.attributes()), sweep_(ports, site, site.input(0).nominal_shape()) {
    for (size_t port = 0; port < site.input_count(); ++port)
      inputs_.push_back(site.has_input(port) ? sweep_.read(port) : "");
    slope_ = sweep_.let(inputs_[optimizer::gradient] + " * " + inputs_[optimizer::factor]);
    if (site.node().op == "SGD") {
      descend(site.has_input(optimizer::first_moment));
    } else {
      adapt();
    }
  }

  Launch launch() const {
    return in_turn(
        {sweep_.launch(), [](const Call& call) { call.set_output(0, call.input(optimizer::parameter)); }});
  }

 private:
  std::string setting(std::string_view name, double fallback) {
    return sweep_.real(attributes_.real(name, fallback));
  }

  // A factor that is not finite changes nothing.
  std::string store(size_t port, const std::string& text) {
    std::string value = sweep_.let(text);
    sweep_.overwrite(
        port, fmt::format("is_finite({}) ? {} : {}", inputs_[optimizer::factor], value, inputs_[port]));
    return value;
  }

  void descend(bool has_momentum) {
    using namespace optimizer;
    std::string step = sweep_.let(
        fmt::format("{} + float({}) * {}", slope_, setting("weight_decay", 0), inputs_[parameter]));
    if (has_momentum)
      step = store(first_moment,
                   fmt::format("float({}) * {} + {}", setting("momentum", 0), inputs_[first_moment], step));
    store(parameter, fmt::format("{} - float({}) * {}", inputs_[parameter], inputs_[learning_rate], step));
  }

  void adapt() {
    using namespace optimizer;
    const std::string beta1 = setting("beta1", 0.9), beta2 = setting("beta2", 0.999),
                      &rate = inputs_[learning_rate];
    const auto blend = [&](size_t port, const std::string& beta, const std::string& seen) {
      return store(port, fmt::format("float({0}) * {1} + float(1 - {0}) * {2}", beta, inputs_[port], seen));
    };
    const auto correction = [&](const std::string& beta) {
      return sweep_.let(
          fmt::format("-expm1f(log1pf(float({} - 1)) * float({} + 1))", beta, inputs_[updates]));
    };
    const std::string mean = blend(first_moment, beta1, slope_),
                      square = blend(second_moment, beta2, slope_ + " * " + slope_);
    const std::string step =
        sweep_.let(fmt::format("{} / {} / (sqrtf({} / {}) + float({}))", mean, correction(beta1), square,
                               correction(beta2), setting("epsilon", 1e-8)));
    store(parameter, fmt::format("{0} * float(1 - {1} * {2}) - float({1}) * {3}", inputs_[parameter], rate,
                                 setting("weight_decay", 0.01), step));
  }

  const Attributes& attributes_;
  NodeSweep sweep_;
  Texts inputs_;
  std::string slope_;
};

void offer_update(Query& query) {
  if (query.require(query.site.dtype(0) == DType::float32, "it takes float32") &&
      query.require(query.site.attributes().integer("pieces", 1) == 1, "ranks share its moments")) {
    offer_in_weight_layouts(
        query, [](const Ports& ports, const Site& site) { return Update(ports, site).launch(); },
        Storage::supplied);
  }
}

const KernelRegistration registration{
    gpu_kernel("cuda.parameter", {"Parameter"}, offer_parameter),
    gpu_kernel("cuda.accumulate", {"Accumulate"}, offer_accumulate),
    gpu_kernel("cuda.squares", {"SumOfSquares"}, offer_squares),
    gpu_kernel("cuda.factor", {"GradientFactor"},
               [](Query& query) { offer(query, Ports::declared(query), bind_factor); }),
    gpu_kernel("cuda.update", {"SGD", "AdamW"}, offer_update),
};

}  // namespace
}  // namespace actorflow::cuda
