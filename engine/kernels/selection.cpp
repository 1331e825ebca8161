#include "engine/kernels/selection.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/kernels/gpu_placement.hpp"
#include "engine/kernels/precision.hpp"
#include "engine/kernels/storage.hpp"
#include "engine/ops/operator.hpp"
#include "engine/tensor/gpu.hpp"

namespace actorflow {
namespace {

// How well a dtype suits a port, best first.
enum class Match : uint8_t { wanted, declared, wider, none };

class Filter {
 public:
  Filter(const Site& site, const QueryContext& context, Candidates& candidates)
      : site_(site),
        candidates_(candidates),
        wanted_(wanted_dtypes(site, required_precision(context.options))),
        allows_bfloat16_(negotiates_bfloat16(context.options)),
        is_pinned_(pinned_dtype(site.node()).has_value()),
        kind_(operator_of(site.node()).kind),
        fed_by_constants_(!is_pinned_ && std::ranges::all_of(site.inputs(), [](const Facts* input) {
          return input == nullptr || input->is_constant();
        })) {}

  void apply() {
    reject_if([&](const Candidate& candidate) { return misfit(candidate); });
    add_half_candidates();
    Match best = Match::wider;
    for (const Candidate& candidate : candidates_.usable) best = std::min(best, match(candidate));
    // Moving data rounds nothing, so those nodes follow their neighbours.
    if (kind_ == Kind::view || kind_ == Kind::moves_data || kind_ == Kind::reads_shape)
      best = std::max(best, Match::declared);
    reject_if([&](const Candidate& candidate) { return mismatch(candidate, best); });
    reject_dominated(candidates_);
  }

 private:
  template <class Reason>
  void reject_if(const Reason& reason) {
    std::erase_if(candidates_.usable, [&](const Candidate& candidate) {
      std::string why = reason(candidate);
      if (!why.empty()) candidates_.rejected.push_back({candidate.provider, candidate.kernel, why});
      return !why.empty();
    });
  }

  std::string misfit(const Candidate& candidate) const {
    if (candidate.inputs.size() != site_.input_count() || candidate.outputs.size() != site_.output_count()) {
      return fmt::format("it has {} inputs and {} outputs, and the node has {} and {}",
                         candidate.inputs.size(), candidate.outputs.size(), site_.input_count(),
                         site_.output_count());
    }
    std::string why;
    for_each_port(candidate, [&](const Form& form, const Facts& facts, DType, bool) {
      if (is_on_gpu(form) && !fits_gpu(form.dtype)) why = fmt::format("a GPU holds no {}", form.dtype);
      if (holds_objects(form.dtype) && !form.layout.is_default())
        why = fmt::format("{} is always row-major", facts);
      if (form.layout.is_default() || (facts.dims && form.layout.fits_rank(facts.dims->size()))) return;
      why = fmt::format("layout {} does not fit {}", form.layout, facts);
    });
    return why;
  }

  // A portable kernel keeps its own dtypes, with casts around it, unless the user has pinned the node or
  // it must match its constants.
  void add_half_candidates() {
    const bool must_take_halves =
        fed_by_constants_ && std::ranges::any_of(site_.inputs(), [](const Facts* input) {
          return input != nullptr && dtypes::halves.contains(input->dtype);
        });
    for (size_t index = 0, count = candidates_.usable.size(); index < count; ++index) {
      const Candidate& candidate = candidates_.usable[index];
      const bool may_adapt = candidate.allows_half_storage || is_pinned_ || must_take_halves;
      if (candidate.storage != Storage::filled || !may_adapt || is_on_gpu(candidate)) continue;
      if (auto adapted = with_half_storage(candidate, site_, wanted_))
        candidates_.usable.push_back(std::move(*adapted));
    }
  }

  template <class Visit>
  void for_each_port(const Candidate& candidate, const Visit& visit) const {
    for (size_t port = 0; port < site_.input_count(); ++port) {
      if (site_.has_input(port)) visit(candidate.inputs[port], site_.input(port), wanted_.inputs[port], true);
    }
    for (size_t port = 0; port < site_.output_count(); ++port) {
      if (site_.has_output(port))
        visit(candidate.outputs[port], site_.output(port), wanted_.outputs[port], false);
    }
  }

  // Whether floats may be stored in a narrower form, which the model or the user has allowed and nobody
  // demands.
  bool is_allowed(const Form& form, const Facts& facts) const {
    if (is_pinned_ || facts.dtype != DType::float32) return false;
    return form.quantization || (facts.rounded_to && facts.rounded_to->dtype == form.dtype) ||
           (form.dtype == DType::bfloat16 && (allows_bfloat16_ || fits_bfloat16(facts)));
  }

  Match match(const Form& form, const Facts& facts, DType wanted, bool is_input) const {
    const DType offered = form.dtype, declared = facts.dtype;
    if (fed_by_constants_ && is_input) return offered == declared ? Match::wanted : Match::none;
    if (offered == wanted || is_allowed(form, facts)) return Match::wanted;
    if (is_pinned_) return Match::none;
    return offered == declared ? Match::declared : is_wider(offered, declared) ? Match::wider : Match::none;
  }

  Match match(const Candidate& candidate) const {
    Match worst = Match::wanted;
    for_each_port(candidate, [&](const Form& form, const Facts& facts, DType wanted, bool is_input) {
      worst = std::max(worst, match(form, facts, wanted, is_input));
    });
    return worst;
  }

  std::string mismatch(const Candidate& candidate, Match best) const {
    std::string why;
    for_each_port(candidate, [&](const Form& form, const Facts& facts, DType wanted, bool is_input) {
      const Match found = match(form, facts, wanted, is_input);
      if (found <= best || !why.empty()) return;
      why = fmt::format("it {} {} where the node wants {}{}", is_input ? "takes" : "gives", form.dtype,
                        fed_by_constants_ && is_input ? facts.dtype : wanted,
                        found == Match::none ? "" : ", and another kernel matches better");
    });
    return why;
  }

  const Site& site_;
  Candidates& candidates_;
  PortDTypes wanted_;
  bool allows_bfloat16_;
  bool is_pinned_;
  Kind kind_;
  bool fed_by_constants_;
};

}  // namespace

Candidates query_kernels(const Site& site, const QueryContext& context) {
  const bool is_for_gpu = context.options.target == Target::cuda;
  if (is_for_gpu) gpu(context.options.device);  // Its kernels come with its module.
  Candidates candidates;
  in_context([&] { return site.describe(); },
             [&] {
               for (const Kernel* kernel : kernels_for(site.node().op, context.options.target)) {
                 Query query(site, context, *kernel, candidates);
                 try {
                   kernel->offer(query);
                 } catch (const Site::NotYetKnown&) {
                   query.require(false, "it needs a rank or a value that is only known during a run");
                 }
               }
               Filter(site, context, candidates).apply();
               if (is_for_gpu) prefer_gpu(site, candidates);
             });
  return candidates;
}

void reject_dominated(Candidates& candidates) {
  std::vector<Candidate> kept;
  for (Candidate& candidate : candidates.usable) {
    const auto twin = std::ranges::find_if(kept, [&](const Candidate& other) {
      return other.inputs == candidate.inputs && other.outputs == candidate.outputs;
    });
    if (twin == kept.end()) {
      kept.push_back(std::move(candidate));
      continue;
    }
    if (candidate.cost < twin->cost) std::swap(candidate, *twin);
    candidates.rejected.push_back({candidate.provider, candidate.kernel,
                                   fmt::format("it costs {} ns, and {} takes the same forms for {} ns",
                                               candidate.cost, twin->kernel, twin->cost)});
  }
  std::ranges::stable_sort(kept, {}, &Candidate::provider);
  candidates.usable = std::move(kept);
}

void require_usable(const Site& site, const Candidates& candidates) {
  if (!candidates.usable.empty()) return;
  check<Unsupported>(!candidates.rejected.empty(), "{}: no provider has a kernel for the operator {}",
                     site.describe(), site.node().op);
  std::string reasons;
  for (const Rejection& rejection : candidates.rejected) {
    reasons += fmt::format("\n  {} ({}): {}", rejection.kernel, rejection.provider, rejection.reason);
  }
  fail<Unsupported>("{}: none of its candidate kernels fits{}", site.describe(), reasons);
}

}  // namespace actorflow
