#include "engine/kernels/candidate.hpp"

#include "engine/check.hpp"

namespace actorflow {

std::string_view format_as(Provider provider) {
  constexpr std::string_view names[] = {"tuned", "portable", "runtime", "collective"};
  return names[static_cast<size_t>(provider)];
}

Prepare binds_with(Bind bind) {
  return [bind = std::move(bind)](const Site&) { return bind; };
}

Prepare launches(Launch launch) {
  return binds_with([launch = std::move(launch)](const Site&) { return launch; });
}

Candidate retyped(Candidate candidate, DType from, DType to) {
  for (auto* forms : {&candidate.inputs, &candidate.outputs}) {
    for (Form& form : *forms) {
      if (form.dtype == from) form.dtype = to;
    }
  }
  return candidate;
}

std::string signature_text(const Candidate& candidate) {
  return fmt::format("{} -> {}", fmt::join(candidate.inputs, ", "), fmt::join(candidate.outputs, ", "));
}

}  // namespace actorflow
