#pragma once

#include "engine/kernels/candidate.hpp"
#include "engine/options/plan_options.hpp"

namespace actorflow {

/// The type that a node's `fix_precision` pins, if it has one. Fails for any but float16 and float32.
std::optional<DType> pinned_dtype(const Node& node);

/// Whether `wide` holds every value of `narrow`, and more.
bool is_wider(DType wide, DType narrow);

/// The dtype in which each port of a node should be stored: the pinned one, else the model's reduced
/// precision, else the declared one.
struct PortDTypes {
  std::vector<DType> inputs, outputs;
};
PortDTypes wanted_dtypes(const Site& site, Precision precision);

/// A float32 candidate adapted to store as fp16 or bf16 those ports that `wanted` says. Their values are
/// really rounded, and the arithmetic stays float32. Nothing if no port changes.
std::optional<Candidate> with_half_storage(const Candidate& candidate, const Site& site,
                                           const PortDTypes& wanted);

}  // namespace actorflow
