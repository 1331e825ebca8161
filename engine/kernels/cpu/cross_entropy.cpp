// Cross-entropy where the classes are last. No port is stored as fp16 or bf16, which hold neither a sum nor a
// count.
#include "engine/ops/cross_entropy.hpp"

#include <algorithm>

#include "engine/kernels/kernel.hpp"
#include "engine/kernels/vector/rows.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

constexpr double logit_ns = 0.3, case_ns = 20;

template <class Row>
void for_each_case(const Call& call, const Cases& cases, const Row& row) {
  const float* logits = call.input(0).data<float>();
  parallel_for(cases.count(), case_ns + logit_ns * static_cast<double>(cases.classes()),
               [&](int64_t begin, int64_t end) {
                 for (int64_t index = begin; index < end; ++index)
                   row(index, logits + index * cases.classes());
               });
}

void compute_loss(const Call& call) {
  const Cases cases(call);
  float* log_sums = call.output(2).data<float>();
  for_each_case(call, cases, [&](int64_t index, const float* logits) {
    log_sums[index] = log_sum_exp_row(logits, cases.classes());
  });
  cases.write_totals(call);
}

void compute_gradient(const Call& call) {
  const Cases cases(call);
  const float *log_sums = call.input(2).data<float>(), seed = *call.input(3).data<float>();
  float* result = call.output().data<float>();
  for_each_case(call, cases, [&](int64_t index, const float* logits) {
    float* to = result + index * cases.classes();
    if (cases.is_ignored(index)) return void(std::fill_n(to, cases.classes(), 0.F));
    exponentiate_row(to, logits, cases.classes(), log_sums[index], seed);
    to[cases.label(index)] -= seed;
  });
}

template <void (*Compute)(const Call&)>
void offer(Query& query) {
  const Site& site = query.site;
  if (query.require(site.dtype(0) == DType::float32, "it computes in float32") &&
      query.require(site.axis() + 1 == site.rank(0), "its axis is not the last"))
    query.offer(query.declared(logit_ns * site.input(0).nominal_count(), launches(Compute)));
}

const KernelRegistration registration{
    {.name = "cross_entropy.rows", .ops = {"CrossEntropy"}, .offer = offer<compute_loss>},
    {.name = "cross_entropy_gradient.rows",
     .ops = {"CrossEntropyGradient"},
     .offer = offer<compute_gradient>},
};

}  // namespace
}  // namespace actorflow
