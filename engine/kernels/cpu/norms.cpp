// Softmax and the norms, where they run along contiguous rows.
#include "engine/kernels/storage.hpp"
#include "engine/kernels/vector/rows.hpp"
#include "engine/kernels/widened.hpp"
#include "engine/ops/softmax.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

constexpr double softmax_ns = 0.45, norm_ns = 0.2;

template <class Row>
void for_each_row(const Call& call, int64_t length, double element_ns, const Row& row) {
  const StoredTile from(call.input(0), length), to(call.output(), length);
  parallel_for(call.output().count() / length, element_ns * static_cast<double>(length),
               [&](int64_t begin, int64_t end) {
                 for (int64_t index = begin; index < end; ++index) {
                   const Widened input(from.at(index, 0), 1, length);
                   const Narrowed output(to.at(index, 0), 1, length);
                   row(output.tile.data, input.tile.data);
                 }
               });
}

Launch bind_softmax(const Site& site) {
  return [length = softmax_split(site).size, takes_log = site.node().op == "LogSoftmax"](const Call& call) {
    for_each_row(call, length, softmax_ns, [&](float* to, const float* from) {
      if (takes_log) {
        log_softmax_row(to, from, length);
      } else {
        softmax_row(to, from, length);
      }
    });
  };
}

void offer_softmax(Query& query) {
  const Site& site = query.site;
  if (!query.require_float32() ||
      !query.require(site.opset() < 13 || site.axis(-1) + 1 == site.rank(0), "its axis is not the last"))
    return;
  offer_in_each_storage(
      query, query.in_float32(softmax_ns * site.output().nominal_count(), binds_with(bind_softmax)), {0});
}

Launch bind_norm(const Site& site) {
  const int64_t length = product(*site.input(1).dims).size();
  const Dims dims = site.dims(0);
  if (product(std::span(dims).subspan(site.axis(-1))) != length) return {};
  return [length, epsilon = static_cast<float>(site.attributes().real("epsilon", 1e-5)),
          centres = site.node().op == "LayerNormalization"](const Call& call) {
    const RowNorm norm{call.input(1).data<float>(), call.has_input(2) ? call.input(2).data<float>() : nullptr,
                       epsilon, centres};
    for_each_row(call, length, norm_ns,
                 [&](float* to, const float* from) { normalize_row(to, from, length, norm); });
  };
}

void offer_norm(Query& query) {
  const Site& site = query.site;
  if (!query.require_float32() ||
      !query.require(!site.has_output(1) && !site.has_output(2), "it gives its statistics too"))
    return;
  const Dims dims = site.dims(0), row(dims.begin() + site.axis(-1), dims.end());
  const bool is_per_element = may_equal(site.dims(1), row) && site.input(1).has_fixed_shape() &&
                              (!site.has_input(2) || site.dims(2) == site.dims(1));
  if (!query.require(is_per_element, "its scale or its shift is broadcast") ||
      !query.require(site.attributes().integer("stash_type", 1) != onnx_code(DType::float64),
                     "it keeps its statistics in float64")) {
    return;
  }
  offer_in_each_storage(
      query, query.in_float32(norm_ns * site.output().nominal_count(), binds_with(bind_norm)), {0});
}

const KernelRegistration registration{
    {.name = "softmax.rows", .ops = {"Softmax", "LogSoftmax"}, .offer = offer_softmax},
    {.name = "norm.rows", .ops = {"LayerNormalization", "RMSNormalization"}, .offer = offer_norm},
};

}  // namespace
}  // namespace actorflow
