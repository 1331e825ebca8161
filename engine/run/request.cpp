#include "engine/run/request.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/graph/graph.hpp"
#include "engine/ops/items.hpp"

namespace actorflow {
namespace {

// Such as `float32[?, 3, 224, 224]`.
std::string declared_text(const Facts& facts) {
  if (!facts.dims || is_container(facts.dtype)) return format_as(facts);
  Texts sizes;
  for (Dim dim : *facts.dims) sizes.push_back(dim.is_fixed() ? to_string(dim) : "?");
  return fmt::format("{}[{}]", facts.dtype, fmt::join(sizes, ", "));
}

}  // namespace

void check_input(const Value& declared, const Tensor& given) {
  const auto& dims = declared.facts.dims;
  const bool fits =
      given && given.dtype() == declared.facts.dtype &&
      (!dims || std::ranges::equal(*dims, given.shape(), [](Dim a, Dim b) { return may_equal(a, b); }));
  if (!fits) fail("input '{}' must be {}, but is {}", declared.name, declared_text(declared.facts), given);
  if (is_optional(given.dtype()) && !items_of(given).empty())
    check_input({declared.name, item_facts(declared.facts)}, items_of(given)[0]);
}

size_t port_named(std::span<const std::string> names, std::string_view name, std::string_view noun) {
  const auto found = std::ranges::find(names, name);
  check(found != names.end(), "the model has no {0} '{1}'; its {0}s are '{2}'", noun, name,
        fmt::join(names, "', '"));
  return found - names.begin();
}

void RunOptions::throw_if_stopped() const {
  check<Cancelled>(!cancellation || !cancellation->is_cancelled(), "the run was cancelled");
  check<Cancelled>(!deadline || std::chrono::steady_clock::now() < *deadline, "the run passed its deadline");
}

void check_inputs(const Graph& graph, std::span<const Tensor> inputs) {
  check(inputs.size() == graph.inputs().size(), "the model takes {} inputs, not {}", graph.inputs().size(),
        inputs.size());
  for (size_t port = 0; port < inputs.size(); ++port)
    check_input(graph.value(graph.inputs()[port]), inputs[port]);
}

}  // namespace actorflow
