#include "engine/train/fingerprint.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "engine/check.hpp"
#include "engine/files/mapping.hpp"
#include "engine/graph/listing.hpp"
#include "engine/train/settings.hpp"

namespace actorflow {
namespace {

uint64_t hash(const std::string& text) { return XXH3_64bits(text.data(), text.size()); }

std::string summary(const NamedTensors& tensors) {
  std::string text;
  for (const auto& [name, tensor] : tensors) {
    text += fmt::format("{} {} {};", name, tensor, fingerprint(tensor));
    drop_pages(tensor);
  }
  return text;
}

}  // namespace

uint64_t fingerprint(const Tensor& tensor) { return XXH3_64bits(tensor.bytes(), tensor.byte_size()); }

uint64_t fingerprint(const std::vector<Batch>& parts) {
  std::string text;
  for (const Batch& part : parts) text += summary(part);
  return hash(text);
}

uint64_t fingerprint(const Graph& graph, const TrainingState& start, const PlanOptions& options) {
  return hash(
      listing(graph) + summary(start.tensors) +
      fmt::format("{}", std::tuple(start.step, start.updates, start.loss_scale, start.steps_since_overflow,
                                   settings_of(*options.training, options, OptionEffect::communication))));
}

uint64_t fingerprint(const Plan& plan) {
  std::string text;
  for (NodeId id : plan.order)
    text += plan.graph.node(id).name + plan.kernel(id).kernel + signature_text(plan.kernel(id));
  return hash(text);
}

}  // namespace actorflow
