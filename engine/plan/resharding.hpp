// The conversions between shardings, and the nominal machine on which placing counts its costs.
#pragma once

#include "engine/plan/routes.hpp"

namespace actorflow {

/// Placing counts picoseconds of a forward and a backward pass. Its figures are fixed, so that a model is
/// split in the same way on every machine, and in the simulator.
namespace nominal {
inline constexpr double operation_ps = 0.01, memory_byte_ps = 0.5, link_byte_ps = 40, collective_ps = 1e7;
/// What it costs a rank to hold a byte of weights, with their gradient and moments, and to update it.
inline constexpr double weight_byte_ps = 16;

double bytes(const Facts& tensor);
Cost all_reduce_cost(const Facts& tensor);
}  // namespace nominal

/// The way from one sharding to another, which passes through `replicated`. A hop's cost includes that of its
/// gradient.
std::vector<Hop> resharding_route(const Facts& tensor, const Form& from, const Form& to);

}  // namespace actorflow
