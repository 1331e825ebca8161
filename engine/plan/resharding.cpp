#include "engine/plan/resharding.hpp"

#include <algorithm>

namespace actorflow {
namespace {

// Far beyond any real cost, and a million of them still add up to less than `impossible`.
constexpr double max_cost = 1e12;

Cost collective_cost(const Facts& tensor, int passes) {
  const double sending = passes * nominal::link_byte_ps * nominal::bytes(tensor);
  return static_cast<Cost>(std::min(nominal::collective_ps + sending, max_cost));
}

}  // namespace

double nominal::bytes(const Facts& tensor) {
  return tensor.nominal_count() * static_cast<double>(size_of(tensor.dtype));
}

Cost nominal::all_reduce_cost(const Facts& tensor) { return collective_cost(tensor, 2); }

std::vector<Hop> resharding_route(const Facts& tensor, const Form& from, const Form& to) {
  const Form whole{from.dtype};
  const Cost gather = collective_cost(tensor, 1), reduce = nominal::all_reduce_cost(tensor);
  std::vector<Hop> hops;
  if (from.sharding.kind == Sharding::partial) hops.push_back({"AllReduce", whole, reduce});
  if (from.sharding.kind == Sharding::split) hops.push_back({"AllGather", whole, gather});
  if (to.sharding.kind == Sharding::fanned_out) hops.push_back({"FanOut", to, reduce});
  if (to.sharding.kind == Sharding::split) hops.push_back({"TakeShard", to, gather});
  if (to.sharding.kind == Sharding::partial) hops.push_back({"CountOnce", to, 1});
  return hops;
}

}  // namespace actorflow
