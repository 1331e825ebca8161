#pragma once

#include "engine/kernels/kernel.hpp"

// For the CPU's kernels that compute in float32, and widen and narrow their tensors as they go.
namespace actorflow {

/// Under `--precision bf16` on the CPU, each tensor may be float32 or bfloat16, whichever makes the faster
/// plan.
inline bool negotiates_bfloat16(const PlanOptions& options) {
  return options.precision == Precision::bf16 && options.target == Target::cpu;
}

/// The precision in which tensors must be stored.
inline Precision required_precision(const PlanOptions& options) {
  return negotiates_bfloat16(options) ? Precision::keep : options.precision;
}

/// Whether bfloat16 holds each of a float32 constant's values exactly.
bool fits_bfloat16(const Facts& constant);

/// Whether a node may multiply inputs 0 and 1 in bfloat16, however they are stored, and this processor can.
bool may_round_factors(const Query& query);

/// The dtypes, with their quantization, that are worth offering at a port of floats. The narrowest is last.
std::vector<Form> input_storages(const Query& query, size_t port);
std::vector<Form> output_storages(const Query& query, size_t port = 0);

/// Offers a float32 candidate with its outputs, and the inputs at these ports, in the storages above. Its
/// launch reads the forms of the tensors that it is given.
void offer_in_each_storage(Query& query, const Candidate& candidate, const std::vector<size_t>& input_ports);

}  // namespace actorflow
