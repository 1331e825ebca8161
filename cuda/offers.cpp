#include "cuda/offers.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/kernels/precision.hpp"

namespace actorflow::cuda {
namespace {

bool has_nibbles(const Site& site) {
  const auto is_nibbles = [](const Facts& facts) { return dtypes::nibbles.contains(facts.dtype); };
  return std::ranges::any_of(site.outputs, is_nibbles) ||
         std::ranges::any_of(site.inputs(),
                             [&](const Facts* input) { return input != nullptr && is_nibbles(*input); });
}

}  // namespace

Ports::Ports(const Query& query) {
  const PortDTypes wanted = wanted_dtypes(query.site, query.context.options.precision);
  for (DType dtype : wanted.inputs)
    inputs.push_back({dtype, {}, query.site.has_input(inputs.size()) ? Device::cuda : Device::host});
  for (DType dtype : wanted.outputs) outputs.push_back({dtype, {}, Device::cuda});
}

Ports Ports::declared(const Query& query) {
  const Site& site = query.site;
  Ports ports(query);
  for (size_t port = 0; port < site.input_count(); ++port) {
    if (site.has_input(port)) ports.inputs[port].dtype = site.dtype(port);
  }
  for (size_t port = 0; port < site.output_count(); ++port)
    ports.outputs[port].dtype = site.output(port).dtype;
  return ports;
}

void Ports::keep_on_host_from(size_t port) {
  for (; port < inputs.size(); ++port) inputs[port].device = Device::host;
}

void Ports::set_layout(const Site& site, size_t rank, const Layout& layout) {
  for (size_t port = 0; port < inputs.size(); ++port) {
    if (is_on_gpu(inputs[port]) && site.input(port).has_rank(rank)) inputs[port].layout = layout;
  }
  for (size_t port = 0; port < outputs.size(); ++port) {
    if (site.output(port).has_rank(rank)) outputs[port].layout = layout;
  }
}

Candidate candidate_for(const Query& query, const Ports& ports, BindPorts bind, double operations) {
  const Site& site = query.site;
  double bytes = 0;
  for (size_t port = 0; port < site.input_count(); ++port) {
    if (site.has_input(port))
      bytes += site.input(port).nominal_count() * static_cast<double>(size_of(ports.inputs[port].dtype));
  }
  for (size_t port = 0; port < site.output_count(); ++port)
    bytes += site.output(port).nominal_count() * static_cast<double>(size_of(ports.outputs[port].dtype));
  const DType dtype = ports.outputs.empty() ? DType::float32 : ports.outputs[0].dtype;
  Candidate candidate = query.declared(gpu_kernel_ns(bytes, operations, dtype),
                                       binds_with(std::bind_front(std::move(bind), ports)));
  candidate.inputs = ports.inputs;
  candidate.outputs = ports.outputs;
  return candidate;
}

void offer_in_each_layout(Query& query, const Ports& ports, const BindPorts& bind) {
  const Site& site = query.site;
  const auto& dims = site.output().dims;
  const size_t rank = std::max(site.has_input(0) ? site.rank(0) : 0, dims ? dims->size() : 0);
  for (const Layout& layout : query.layouts(rank)) {
    Ports laid_out = ports;
    laid_out.set_layout(site, rank, layout);
    offer(query, laid_out, bind);
  }
}

bool require_reals(Query& query) {
  const Site& site = query.site;
  return query.require_float32() &&
         query.require(site.output().dims && std::ranges::all_of(site.inputs(),
                                                                 [](const Facts* input) {
                                                                   return input == nullptr || input->dims;
                                                                 }),
                       "a rank is unknown");
}

Kernel gpu_kernel(std::string name, Texts ops, void (*offer)(Query&)) {
  return {
      .name = std::move(name), .ops = std::move(ops), .target = Target::cuda, .offer = [offer](Query& query) {
        if (query.require(!follows_from_shapes(query.site), "its result follows from shapes") &&
            query.require(!has_nibbles(query.site), "it has a 4-bit tensor"))
          offer(query);
      }};
}

NodeSweep::NodeSweep(const Ports& ports, const Site& site, Shape whole)
    : ports_(ports), site_(site), space_{std::move(whole)} {}

std::string NodeSweep::read(size_t port) {
  return read(port, broadcast_operand(ports_.inputs[port], site_.input(port).nominal_shape(), space_.shape));
}

std::string NodeSweep::read(size_t port, Operand operand) {
  read_ports_.push_back(port);
  return count(std::move(operand));
}

std::string NodeSweep::count(Operand counter) {
  space_.inputs.push_back(std::move(counter));
  return fmt::format("x{}", space_.inputs.size() - 1);
}

std::string NodeSweep::read_along(size_t port, size_t axis) {
  return read(port, {ports_.inputs[port].dtype, axis_counter(axis, space_.shape.size()).strides});
}

std::string NodeSweep::read_output(size_t port) {
  return read(site_.input_count() + port,
              broadcast_operand(ports_.outputs[port], site_.output(port).nominal_shape(), space_.shape));
}

std::string NodeSweep::number(Word value) {
  numbers_.push_back(value);
  return fmt::format("n{}", numbers_.size() - 1);
}

void NodeSweep::write(size_t port, std::string text) {
  if (!site_.has_output(port)) return;
  write(port, std::move(text),
        broadcast_operand(ports_.outputs[port], site_.output(port).nominal_shape(), space_.shape));
}

void NodeSweep::write(size_t port, std::string text, Operand operand) {
  if (!site_.has_output(port)) return;
  written_ports_.push_back(site_.input_count() + port);
  space_.outputs.push_back(std::move(operand));
  formula.results.push_back(std::move(text));
}

void NodeSweep::overwrite(size_t port, std::string text) {
  written_ports_.push_back(port);
  space_.outputs.push_back(
      broadcast_operand(ports_.inputs[port], site_.input(port).nominal_shape(), space_.shape));
  formula.results.push_back(std::move(text));
}

void NodeSweep::write_rows(size_t port, std::string text) {
  if (!site_.has_output(port)) return;
  if (site_.output(port).has_rank(space_.shape.size())) return write(port, std::move(text));
  const Strides own = ports_.outputs[port].layout.strides(site_.output(port).nominal_shape());
  Strides strides;
  for (auto next = own.begin(); const bool is_reduced : space_.reduced)
    strides.push_back(is_reduced ? 0 : *next++);
  write(port, std::move(text), {ports_.outputs[port].dtype, std::move(strides)});
}

void NodeSweep::reduce_from(size_t axis) {
  space_.reduced.assign(axis, false);
  space_.reduced.resize(space_.shape.size(), true);
}

void NodeSweep::reduce_along(size_t axis) {
  space_.reduced.assign(space_.shape.size(), false);
  space_.reduced[axis] = true;
}

Launch NodeSweep::launch() const {
  if (count_of(space_.shape) == 0) return {};
  std::vector<size_t> ports = read_ports_;
  ports.insert(ports.end(), written_ports_.begin(), written_ports_.end());
  return [sweep = Sweep(space_, formula, numbers_.size()), ports, numbers = numbers_](const Call& call) {
    std::vector<const void*> arrays;
    arrays.reserve(ports.size());
    for (size_t port : ports)
      arrays.push_back(
          (port < call.input_count() ? call.input(port) : call.output(port - call.input_count())).bytes());
    sweep(call, arrays, numbers);
  };
}

std::string inverse_deviation(Formula& formula, const Site& site, const std::string& variance) {
  const auto epsilon = static_cast<float>(site.attributes().real("epsilon", 1e-5));
  return formula.let(fmt::format("rsqrtf({} + {})", variance, literal(epsilon)));
}

Launch in_turn(std::vector<Launch> launches) {
  return [launches = std::move(launches)](const Call& call) {
    for (const Launch& launch : launches) {
      if (launch) launch(call);
    }
  };
}

}  // namespace actorflow::cuda
