#include "engine/kernels/kernel.hpp"

#include <algorithm>
#include <deque>
#include <mutex>
#include <shared_mutex>

#include "engine/check.hpp"
#include "engine/kernels/precision.hpp"
#include "engine/ops/rounding.hpp"

namespace actorflow {
namespace {

struct Registry {
  std::shared_mutex mutex;
  std::deque<Kernel> kernels;
  // The empty name holds those that are asked about every operator.
  std::multimap<std::string, const Kernel*> by_op;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

}  // namespace

void register_kernel(Kernel kernel) {
  check(!kernel.name.empty() && kernel.offer, "a kernel needs a name and an `offer` function");
  const std::unique_lock lock(registry().mutex);
  const Kernel& stored = registry().kernels.emplace_back(std::move(kernel));
  for (const std::string& op : stored.ops.empty() ? Texts{""} : stored.ops)
    registry().by_op.emplace(op, &stored);
}

KernelRegistration::KernelRegistration(std::initializer_list<Kernel> kernels) {
  for (const Kernel& kernel : kernels) register_kernel(kernel);
}

std::vector<const Kernel*> kernels_for(const std::string& op, Target target) {
  const std::shared_lock lock(registry().mutex);
  std::vector<const Kernel*> kernels;
  for (const std::string& key : {op, std::string()}) {
    for (auto [entry, end] = registry().by_op.equal_range(key); entry != end; ++entry) {
      if (entry->second->target.value_or(target) == target) kernels.push_back(entry->second);
    }
  }
  std::ranges::stable_sort(kernels, {},
                           [](const Kernel* kernel) { return std::tie(kernel->provider, kernel->name); });
  return kernels;
}

bool Query::require(bool condition, std::string_view reason) {
  if (!condition) answers_.rejected.push_back({kernel_.provider, kernel_.name, std::string(reason)});
  return condition;
}

bool Query::require_float32() {
  const auto is_double = [](const Facts* input) {
    return input != nullptr && input->dtype == DType::float64;
  };
  const DType result = site.output().dtype;
  return require((result == DType::float32 || dtypes::halves.contains(result)) &&
                     std::ranges::none_of(site.inputs(), is_double),
                 "it computes in float32");
}

Candidate Query::declared(double kernel_ns, Prepare prepare) const {
  Candidate candidate{kernel_.provider, kernel_.name,      {}, {}, firing_cost(kernel_ns),
                      Storage::filled,  std::move(prepare)};
  for (const Facts* input : site.inputs())
    candidate.inputs.push_back(input == nullptr ? Form{} : Form{input->dtype, {}});
  for (const Facts& output : site.outputs) candidate.outputs.push_back({output.dtype, {}});
  return candidate;
}

Candidate Query::in_float32(double kernel_ns, Prepare prepare) const {
  Candidate candidate = declared(kernel_ns, std::move(prepare));
  candidate.allows_half_storage = true;
  return retyped(retyped(std::move(candidate), DType::float16, DType::float32), DType::bfloat16,
                 DType::float32);
}

void Query::offer(Candidate candidate) { answers_.usable.push_back(std::move(candidate)); }

void Query::offer_in_either_precision(Candidate candidate) {
  const DType declared = site.output().dtype,
              wanted = wanted_dtypes(site, context.options.precision).outputs[0];
  if (wanted != declared) offer(retyped(candidate, declared, wanted));
  const auto& rounded = site.output().rounded_to;
  if (rounded && selects_elements(site.node()) &&
      std::ranges::all_of(site.outputs, [&](const Facts& output) { return output.rounded_to == rounded; })) {
    // Rounding the inputs as the result is rounded comes to the same, and moves fewer bytes.
    Candidate narrow = candidate;
    for (Form& form : std::span(narrow.inputs).first(data_input_count(site.node())))
      form = form.stored_as(*rounded);
    for (Form& form : narrow.outputs) form = form.stored_as(*rounded);
    offer(std::move(narrow));
  }
  offer(std::move(candidate));
}

std::vector<Layout> Query::layouts(size_t rank) const { return target_layouts(context.options.target, rank); }

std::vector<Layout> target_layouts(Target target, size_t rank) {
  std::vector<Layout> layouts{Layout()};
  if (target != Target::cube && rank >= 3 && rank <= 5) layouts.push_back(Layout::nhwc(rank));
  if (target == Target::cube && rank >= 2 && rank <= Layout::max_rank)
    layouts.push_back(Layout::fractal_nz(rank));
  if (target == Target::cube && rank == 4) layouts.push_back(Layout::nc1hwc0());
  return layouts;
}

std::vector<Layout> weight_layouts(Target target, size_t rank) {
  if (rank != 4 || target == Target::cube) return {Layout()};
  return {Layout(), target == Target::cuda ? Layout::nhwc() : Layout({2, 3, 1, 0})};
}

Kernel simple_kernel(std::string name, std::string op, Signature signature, Launch launch,
                     std::function<double(const Site&)> nanoseconds) {
  check(!signature.all_same || (!signature.inputs.empty() && !signature.outputs.empty()),
        "kernel '{}' repeats a form that its signature does not give", name);
  auto offer = [signature = std::move(signature), launch = std::move(launch),
                time = std::move(nanoseconds)](Query& query) {
    Candidate candidate =
        query.declared(time ? time(query.site) : traffic_ns(port_bytes(query.site)), launches(launch));
    if (signature.all_same) {
      std::ranges::fill(candidate.inputs, signature.inputs[0]);
      std::ranges::fill(candidate.outputs, signature.outputs[0]);
    } else {
      candidate.inputs = signature.inputs;
      candidate.outputs = signature.outputs;
    }
    query.offer(std::move(candidate));
  };
  return {.name = std::move(name), .ops = {std::move(op)}, .offer = std::move(offer)};
}

}  // namespace actorflow
