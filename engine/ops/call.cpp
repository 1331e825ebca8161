#include "engine/ops/call.hpp"

#include <bit>

#include "engine/check.hpp"

namespace actorflow {

void Call::set_output(size_t port, Tensor tensor) const {
  if (!has_output(port)) return;
  // Once every input is known, a rule may be able to give the shape after all.
  if (*outputs_[port]) return outputs_[port]->copy_from(tensor);
  *outputs_[port] = std::move(tensor);
}

RandomStream Call::random() const {
  uint64_t seed = run_context_.seed;
  if (const Attribute* own = attributes().find("seed")) {
    seed = std::holds_alternative<double>(*own) ? std::bit_cast<uint64_t>(std::get<double>(*own))
                                                : attributes().integer("seed");
  }
  return RandomStream(seed)
      .fork(run_context_.step)
      .fork(node().is_backward() ? node().forward : node().name)
      .fork(run_context_.trip);
}

void Call::missing_output(size_t port) { fail("output {} is missing", port); }

}  // namespace actorflow
