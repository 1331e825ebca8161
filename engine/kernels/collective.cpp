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

// In the arena, a tensor that is kept for longer could take over the place of one of these, and then each
// layer would need another.
void supply_from_pool(Candidate& candidate) {
  candidate.storage = Storage::supplied;
  candidate.prepare = binds_with([forms = candidate.outputs](const Site& site) -> Launch {
    std::vector<Shape> shapes;
    shapes.reserve(site.outputs.size());
    for (const Facts& output : site.outputs) shapes.push_back(output.nominal_shape());
    return [forms, shapes](const Call& call) {
      for (size_t port = 0; port < shapes.size(); ++port)
        call.set_output(port, Tensor(forms[port], shapes[port]));
    };
  });
}

void offer_collective(Query& query) {
  const Node& node = query.site.node();
  if (operator_of(node).kind != Kind::collective ||
      !query.require(query.context.options.training != nullptr, "only a training job has ranks"))
    return;
  Candidate candidate = query.declared(memory_ns(port_bytes(query.site)), launches([](const Call&) {}));
  if (node.op == "AllReduce") return offer_all_reduce(query, candidate);
  if (const Precision precision = query.context.options.precision;
      precision != Precision::keep && node.attributes.flag("may_narrow"))
    candidate =
        retyped(candidate, DType::float32, precision == Precision::fp16 ? DType::float16 : DType::bfloat16);
  if (node.attributes.has("position")) supply_from_pool(candidate);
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
