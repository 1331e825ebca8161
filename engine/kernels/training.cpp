// The runtime provider's part in training: parameters, sums over micro-batches, and rehearsed faults.
#include <csignal>
#include <thread>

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

void offer_fault(Query& query) {
  if (!require_training(query)) return;
  query.offer(query.declared(
      0, launches([options = query.context.options.training](const Call& call) {
        for (const Fault& fault : options->faults) {
          if (!strikes(fault, call.run_context()) || call.run_context().micro_batch != 0) continue;
          if (fault.kind == Fault::kill && call.run_context().rank->is_a_process) std::raise(SIGKILL);
          check(fault.kind != Fault::kill, "it was killed at step {}, as asked", call.run_context().step);
          // By then the others have given up.
          std::this_thread::sleep_for(
              std::chrono::duration<double>(std::min(fault.seconds, 2 * options->timeout_seconds)));
        }
      })));
}

void offer_turn(Query& query) {
  if (require_training(query)) query.offer(query.declared(0, launches([](const Call&) {})));
}

const KernelRegistration registration{
    {.name = "parameter", .ops = {"Parameter"}, .provider = Provider::runtime, .offer = offer_parameter},
    {.name = "accumulate",
     .ops = {"Accumulate"},
     .provider = Provider::runtime,
     .offer = [](Query& query) { offer_in_place(query, operator_of(query.site.node()).compute); }},
    {.name = "turn", .ops = {"Turn"}, .provider = Provider::runtime, .offer = offer_turn},
    {.name = "fault", .ops = {"Fault"}, .provider = Provider::runtime, .offer = offer_fault},
    {.name = "fault", .ops = {"Corrupt"}, .provider = Provider::runtime, .offer = offer_corrupt},
};

}  // namespace
}  // namespace actorflow
