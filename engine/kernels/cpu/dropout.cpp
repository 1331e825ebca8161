// Dropout in a training job, forward and backward alike.
#include "engine/kernels/kernel.hpp"
#include "engine/kernels/vector/masks.hpp"

namespace actorflow {
namespace {

constexpr double element_ns = 0.2;

void offer_dropout(Query& query) {
  const Site& site = query.site;
  if (!query.require_float32() ||
      !query.require(site.attributes().has("batch_axis") && site.integer(2, 0) != 0,
                     "it is not in training") ||
      !query.require(!site.has_output(1), "it gives its mask too"))
    return;
  // Read here, where it has not been rounded to fp16 or bf16.
  const double ratio = site.real(1, 0.5);
  if (!query.require(ratio >= 0 && ratio < 1, "its ratio is not in [0, 1)")) return;
  const Launch launch = [ratio, scale = static_cast<float>(1 / (1 - ratio))](const Call& call) {
    float* to = call.output().data<float>();
    const float* from = call.input(0).data<float>();
    for_each_mask_run(call, ratio, element_ns, [=](MaskRun run) { apply_mask(to, from, run, scale); });
  };
  query.offer(query.in_float32(element_ns * site.output().nominal_count() + traffic_ns(port_bytes(site)),
                               launches(launch)));
}

const KernelRegistration registration{{.name = "dropout.vector", .ops = {"Dropout"}, .offer = offer_dropout}};

}  // namespace
}  // namespace actorflow
