#include "engine/kernels/gpu_placement.hpp"

#include <algorithm>
#include <utility>

#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

// The device stands idle while the CPU computes, and the run can no longer be recorded.
constexpr Cost hand_over_ns = 50'000;

Operator transfer(std::string_view name) {
  return {.name = std::string(name),
          .kind = Kind::runtime,
          .dtypes = dtypes::all,
          .in_onnx = false,
          .shapes = [](Site& site) { site.outputs[0] = site.input(0); }};
}

const OperatorFamily family{"The engine's own", {transfer(to_device_op), transfer(to_host_op)}};

bool computes_on_cpu(const Candidate& candidate) {
  return candidate.storage == Storage::filled && !is_on_gpu(candidate);
}

}  // namespace

double gpu_kernel_ns(double bytes, double operations, DType dtype) {
  constexpr double launch_ns = 2000, bytes_per_ns = 2500;
  const double operations_per_ns = dtypes::halves.contains(dtype) ? 500'000 : 40'000;
  return launch_ns + bytes / bytes_per_ns + operations / operations_per_ns;
}

double transfer_ns(double bytes) {
  constexpr double latency_ns = 10'000, bytes_per_ns = 10;
  return latency_ns + bytes / bytes_per_ns;
}

bool is_on_gpu(const Candidate& candidate) {
  const auto is_there = [](const Form& form) { return is_on_gpu(form); };
  return std::ranges::any_of(candidate.inputs, is_there) || std::ranges::any_of(candidate.outputs, is_there);
}

bool fits_gpu(DType dtype) {
  return (dtypes::numbers | dtypes::halves | dtypes::booleans | dtypes::nibbles).contains(dtype);
}

bool follows_from_shapes(const Site& site) { return !site.outputs.empty() && site.output().value; }

void prefer_gpu(const Site& site, Candidates& candidates) {
  if (follows_from_shapes(site)) return;
  std::vector<Candidate>& usable = candidates.usable;
  const bool has_kernel = std::ranges::any_of(usable, [](const Candidate& each) { return is_on_gpu(each); });
  const std::string& op = site.node().op;
  const bool only_holds = op == "Input" || op == "Output" || op == "Parameter";
  for (Candidate& candidate : std::exchange(usable, {})) {
    if (has_kernel && !is_on_gpu(candidate) && candidate.storage != Storage::view && !only_holds) {
      candidates.rejected.push_back({candidate.provider, candidate.kernel, "the GPU has a kernel for it"});
      continue;
    }
    if (computes_on_cpu(candidate) && candidate.provider <= Provider::portable &&
        operator_of(site.node()).kind != Kind::reads_shape) {
      candidate.cost += hand_over_ns;
    }
    usable.push_back(candidate);
    if (candidate.storage != Storage::view || !fits_gpu(site.dtype(0))) continue;
    candidate.inputs[0].device = candidate.outputs[0].device = Device::cuda;
    usable.push_back(std::move(candidate));
  }
}

Candidate moved_to_gpu(Candidate candidate, const Site& site) {
  for (size_t port = 0; port < site.input_count(); ++port) {
    if (site.has_input(port) && site.input(port).symbols.empty())
      candidate.inputs[port].device = Device::cuda;
  }
  for (Form& output : candidate.outputs) output.device = Device::cuda;
  return candidate;
}

}  // namespace actorflow
