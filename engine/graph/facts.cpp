#include "engine/graph/facts.hpp"

#include "engine/check.hpp"

namespace actorflow {

double Facts::nominal_count() const {
  double count = 1;
  for (int64_t size : nominal_shape()) count *= static_cast<double>(std::max<int64_t>(size, 1));
  return count;
}

std::optional<Dims> common_dims(std::optional<Dims> a, const std::optional<Dims>& b) {
  if (!a || !b || a->size() != b->size()) return std::nullopt;
  for (size_t axis = 0; Dim& dim : *a) {
    if (const Dim other = (*b)[axis++]; dim != other) dim = Dim::unknown(std::max(dim.size(), other.size()));
  }
  return a;
}

std::string format_as(const Facts& facts) {
  if (is_container(facts.dtype)) return std::string(format_as(facts.dtype));
  return facts.dims ? fmt::format("{}{}", facts.dtype, *facts.dims) : fmt::format("{}[...]", facts.dtype);
}

}  // namespace actorflow
