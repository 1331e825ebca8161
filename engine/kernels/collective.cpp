// The collective provider. A kernel here only settles the forms: its node's actor has the tensors exchanged.
#include "engine/kernels/kernel.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

void offer_all_reduce(Query& query, const Candidate& plain) {
  Candidate candidate = plain;
  candidate.may_overwrite = true;
  query.offer(candidate);
  // Stages negotiate apart, so only the ranks of one stage can agree on another layout.
  if (query.site.attributes().text("group") != "data") return;
  for (size_t port = 0; port < candidate.inputs.size(); ++port) {
    const auto& dims = query.site.input(port).dims;
    candidate.inputs[port].layout = candidate.outputs[port].layout =
        weight_layouts(query.context.options.target, dims ? dims->size() : 0).back();
  }
  if (candidate.inputs != plain.inputs) query.offer(std::move(candidate));
}

void offer_collective(Query& query) {
  const Node& node = query.site.node();
  if (operator_of(node).kind != Kind::collective ||
      !query.require(query.context.options.training != nullptr, "only a training job has ranks"))
    return;
  Candidate candidate = query.declared(memory_ns(port_bytes(query.site)), launches([](const Call&) {}));
  if (node.op == "AllReduce") return offer_all_reduce(query, candidate);
  if (node.op == "AllGatherParameter") {
    candidate.storage = Storage::supplied;
    candidate.prepare = launches([](const Call& call) { call.set_output(0, call.input(0)); });
  }
  query.offer(std::move(candidate));
}

const KernelRegistration registration{
    {.name = "exchange", .provider = Provider::collective, .offer = offer_collective}};

}  // namespace
}  // namespace actorflow
