#include "engine/kernels/storage.hpp"

#include <algorithm>
#include <bit>

#include "engine/files/mapping.hpp"
#include "engine/kernels/precision.hpp"
#include "engine/kernels/vector/arithmetic.hpp"

namespace actorflow {
namespace {

std::vector<Form> storages(const Query& query, const Facts& facts, DType wanted) {
  const PlanOptions& options = query.context.options;
  if (options.target != Target::cpu || facts.value) return {Form()};
  if (facts.rounded_to && !pinned_dtype(query.site.node())) return {*facts.rounded_to};
  if (!dtypes::halves.contains(wanted)) return {Form()};
  if (facts.dtype != DType::float32 || wanted != DType::bfloat16) return {Form{wanted}};
  // Only a matmul gains from it, and in training those round their factors themselves.
  return has_bfloat16_dot() && !options.training ? std::vector{Form(), Form{wanted}} : std::vector{Form()};
}

// Widening or narrowing takes time, and a narrower tensor takes less to read or write.
Cost narrowing_cost(const Facts& facts, const Form& storage) {
  if (storage.dtype == DType::float32) return 0;
  const double saved_bytes = static_cast<double>(size_of(DType::float32) - size_of(storage.dtype));
  return static_cast<Cost>(facts.nominal_count() * (arithmetic_ns(4) - traffic_ns(saved_bytes) / 2));
}

}  // namespace

bool fits_bfloat16(const Facts& constant) {
  return constant.is_constant() && constant.dtype == DType::float32 &&
         all_slabs(constant.value, [](std::span<const float> slab) {
           return std::ranges::all_of(slab, [](float x) { return std::bit_cast<uint32_t>(x) << 16 == 0; });
         });
}

bool may_round_factors(const Query& query) {
  const std::vector<DType> wanted = wanted_dtypes(query.site, query.context.options.precision).inputs;
  return has_bfloat16_dot() && wanted[0] == DType::bfloat16 && wanted[1] == DType::bfloat16;
}

std::vector<Form> input_storages(const Query& query, size_t port) {
  const PlanOptions& options = query.context.options;
  return storages(query, query.site.input(port), wanted_dtypes(query.site, options.precision).inputs[port]);
}

std::vector<Form> output_storages(const Query& query, size_t port) {
  const PlanOptions& options = query.context.options;
  return storages(query, query.site.output(port), wanted_dtypes(query.site, options.precision).outputs[port]);
}

void offer_in_each_storage(Query& query, const Candidate& candidate, const std::vector<size_t>& input_ports) {
  const Site& site = query.site;
  std::vector<Candidate> variants;
  // All inputs go together, and so do all outputs, which keeps the cost tables small.
  for (const auto& [narrows_inputs, narrows_outputs] :
       {std::pair(false, false), {false, true}, {true, false}, {true, true}}) {
    Candidate variant = candidate;
    const auto store = [&](Form& form, const Facts& facts, const std::vector<Form>& choices, bool narrows) {
      form = form.stored_as(narrows ? choices.back() : choices.front());
      variant.cost = std::max(firing_cost(0), variant.cost + narrowing_cost(facts, form));
    };
    for (size_t port : input_ports)
      store(variant.inputs[port], site.input(port), input_storages(query, port), narrows_inputs);
    for (size_t port = 0; port < site.output_count(); ++port) {
      if (site.has_output(port))
        store(variant.outputs[port], site.output(port), output_storages(query, port), narrows_outputs);
    }
    const auto is_twin = [&](const Candidate& other) {
      return other.inputs == variant.inputs && other.outputs == variant.outputs;
    };
    if (std::ranges::none_of(variants, is_twin)) variants.push_back(std::move(variant));
  }
  for (Candidate& variant : variants) query.offer(std::move(variant));
}

}  // namespace actorflow
