// The runtime provider's part in training: parameters, sums over micro-batches, and rehearsed faults.
#include <csignal>

#include "engine/check.hpp"
#include "engine/kernels/kernel.hpp"
#include "engine/mesh/rank.hpp"
#include "engine/ops/operator.hpp"
#include "engine/options/train_options.hpp"

namespace actorflow {
namespace {

bool require_training(Query& query) {
  return query.require(query.context.options.training != nullptr, "it needs a training job");
}

void offer_in_weight_layouts(Query& query, Candidate candidate) {
  const auto& dims = query.site.output().dims;
  for (const Layout& layout : weight_layouts(query.context.options.target, dims ? dims->size() : 0)) {
    candidate.outputs[0].layout = layout;
    if (!candidate.inputs.empty()) candidate.inputs[0].layout = layout;
    query.offer(candidate);
  }
}

void offer_in_place(Query& query, Launch launch) {
  if (!require_training(query)) return;
  Candidate candidate = query.declared(0, launches(std::move(launch)));
  candidate.may_overwrite = true;
  offer_in_weight_layouts(query, std::move(candidate));
}

void offer_parameter(Query& query) {
  if (!require_training(query)) return;
  Candidate candidate =
      query.declared(0, launches([](const Call& call) {
                       call.set_output(0, call.run_context().rank->parameter(call.node().name));
                     }));
  candidate.storage = Storage::supplied;
  offer_in_weight_layouts(query, std::move(candidate));
}

// A rank's piece of a gradient exists once, however many lanes add to it.
void offer_accumulate(Query& query) {
  const auto& compute = operator_of(query.site.node()).compute;
  if (!query.site.attributes().flag("is_piece")) return offer_in_place(query, compute);
  Candidate candidate = query.declared(0, launches([compute](const Call& call) {
                                         Tensor& sum = call.run_context().rank->running_sum(call.node().name);
                                         if (!sum) sum = Tensor(call.input(0).form(), call.input(0).shape());
                                         call.set_output(0, sum);
                                         compute(call);
                                       }));
  candidate.storage = Storage::supplied;
  query.offer(std::move(candidate));
}

bool strikes(const Fault& fault, const RunContext& run_context) {
  return fault.rank == run_context.rank->index && fault.step.value_or(run_context.step) == run_context.step;
}

void offer_corrupt(Query& query) {
  offer_in_place(query, [options = query.context.options.training](const Call& call) {
    if (call.output().bytes() != call.input(0).bytes()) call.output().copy_from(call.input(0));
    for (const Fault& fault : options->faults) {
      if (fault.kind != Fault::corrupt || !strikes(fault, call.run_context())) continue;
      dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() { call.output().data<T>()[0] += 1000; });
    }
  });
}

// A slow rank's delay is left to the node's actor, which holds no thread meanwhile.
void offer_fault(Query& query) {
  if (!require_training(query)) return;
  query.offer(query.declared(0, launches([options = query.context.options.training](const Call& call) {
                               for (const Fault& fault : options->faults) {
                                 if (fault.kind != Fault::kill || !strikes(fault, call.run_context()))
                                   continue;
                                 if (call.run_context().rank->is_a_process) std::raise(SIGKILL);
                                 fail("it was killed at step {}, as asked", call.run_context().step);
                               }
                             })));
}

void offer_turn(Query& query) {
  if (require_training(query)) query.offer(query.declared(0, launches([](const Call&) {})));
}

const KernelRegistration registration{
    {.name = "parameter", .ops = {"Parameter"}, .provider = Provider::runtime, .offer = offer_parameter},
    {.name = "accumulate", .ops = {"Accumulate"}, .provider = Provider::runtime, .offer = offer_accumulate},
    {.name = "turn", .ops = {"Turn"}, .provider = Provider::runtime, .offer = offer_turn},
    {.name = "fault", .ops = {"Fault"}, .provider = Provider::runtime, .offer = offer_fault},
    {.name = "fault", .ops = {"Corrupt"}, .provider = Provider::runtime, .offer = offer_corrupt},
};

}  // namespace
}  // namespace actorflow
