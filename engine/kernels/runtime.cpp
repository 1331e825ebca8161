// The runtime provider: a graph's boundary, its variables and control flow.
#include "engine/kernels/gpu_placement.hpp"
#include "engine/kernels/kernel.hpp"
#include "engine/kernels/variables.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

void offer_supplied(Query& query, Prepare prepare, double nanoseconds = 0) {
  Candidate candidate = query.declared(nanoseconds, std::move(prepare));
  candidate.storage = Storage::supplied;
  query.offer(std::move(candidate));
}

// The lane itself does these nodes' work.
void offer_built_in(Query& query) {
  offer_supplied(query, launches([](const Call&) {}));
}

// The caller's tensors may be anywhere, so the boundary is wherever the nodes beside it are.
void offer_gpu_boundary(Query& query) {
  Candidate candidate = query.declared(0, launches([](const Call&) {}));
  candidate.storage = Storage::supplied;
  query.offer(moved_to_gpu(std::move(candidate), query.site));
}

void offer_control(Query& query) {
  if (operator_of(query.site.node()).control) offer_built_in(query);
}

void offer_variable(Query& query) {
  if (query.site.node().name == global_step_name) {
    return query.offer(query.declared(
        0, launches([](const Call& call) { *call.output().data<uint64_t>() = call.run_context().step; })));
  }
  offer_supplied(query, [variables = query.context.variables](const Site& site) {
    variables->declare(site.node().name, site.attributes().tensor("value"));
    return launches([variables](const Call& call) { call.set_output(0, variables->read(call.node().name)); })(
        site);
  });
}

void offer_assign(Query& query) {
  const auto assign = [variables = query.context.variables,
                       name = query.site.attributes().text("variable")](const Call& call) {
    const Tensor value = call.input(1).clone();
    variables->stage(name, value);
    call.set_output(0, value);
  };
  offer_supplied(query, launches(assign), traffic_ns(port_bytes(query.site)));
}

const KernelRegistration registration{
    {.name = "boundary", .ops = {"Input", "Output"}, .provider = Provider::runtime, .offer = offer_built_in},
    {.name = "boundary",
     .ops = {"Input", "Output"},
     .provider = Provider::runtime,
     .target = Target::cuda,
     .offer = offer_gpu_boundary},
    {.name = "subgraphs", .provider = Provider::runtime, .offer = offer_control},
    {.name = "variable", .ops = {"Variable"}, .provider = Provider::runtime, .offer = offer_variable},
    {.name = "assign", .ops = {"Assign"}, .provider = Provider::runtime, .offer = offer_assign},
};

}  // namespace
}  // namespace actorflow
