// A mixture of experts, in which each row meets only the expert that it has chosen, and the routing that
// takes rows to the ranks that have their experts.
#include <algorithm>

#include "engine/check.hpp"
#include "engine/multiples.hpp"
#include "engine/ops/backward.hpp"
#include "engine/ops/gemm.hpp"
#include "engine/ops/indices.hpp"
#include "engine/ops/own_rank.hpp"
#include "engine/ops/placing.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

enum Input : uint8_t { rows, weights, choices };

/// The choice of a row that is only padding. Its result is zero.
constexpr int64_t no_expert = -1;

void check_choice(int64_t choice, int64_t experts) {
  check(choice >= no_expert && choice < experts, "a row chose expert {}, but there are {}", choice, experts);
}

// By expert, in order.
std::vector<Integers> rows_by_expert(const Tensor& chosen, int64_t experts) {
  std::vector<Integers> found(experts);
  for (int64_t row = 0; int64_t choice : chosen.values<int64_t>()) {
    check_choice(choice, experts);
    if (choice != no_expert) found[choice].push_back(row);
    ++row;
  }
  return found;
}

Tensor rows_at(const Tensor& matrix, const Integers& positions) {
  const Tensor picked(matrix.dtype(), {std::ssize(positions), matrix.shape()[1]});
  if (picked.count() > 0) gather_rows(picked, matrix, positions);
  return picked;
}

void linear_types(Site& site) {
  site.require_same_dtype({0, 1});
  check(site.dtype(choices) == DType::int64, "the choices must be int64");
}

void check_rows(const Site& site, size_t port) {
  check(
      site.rank(port) == 2 && site.rank(choices) == 1 && may_equal(site.dims(port)[0], site.dims(choices)[0]),
      "input {} must be a matrix, with one choice for each row", port);
}

// The weights are `[experts, outputs, inputs]`, as in a linear layer, or with `transposed` the other way
// round.
size_t input_axis(const Operands& node) { return node.attributes().flag("transposed") ? 1 : 2; }
size_t output_axis(const Operands& node) { return 3 - input_axis(node); }

void linear_shapes(Site& site) {
  check_rows(site, rows);
  check(site.rank(weights) == 3 && may_equal(site.dims(rows)[1], site.dims(weights)[input_axis(site)]),
        "the weights need a matrix for each expert that fits the rows");
  site.set_dims(0, {site.dims(rows)[0], site.dims(weights)[output_axis(site)]});
}

template <class T>
void apply_experts(const Call& call) {
  const Shape& shape = call.input(weights).shape();
  const int64_t depth = shape[input_axis(call)], width = shape[output_axis(call)];
  const auto chosen = rows_by_expert(call.input(choices), shape[0]);
  const int64_t usual_rows = call.input(choices).count() / std::max<int64_t>(shape[0], 1);
  call.output().fill_with_zeros();
  parallel_for(shape[0], matmul_ns(usual_rows, width, depth), [&](int64_t begin, int64_t end) {
    for (int64_t expert = begin; expert < end; ++expert) {
      const Tensor own = rows_at(call.input(rows), chosen[expert]);
      if (own.count() == 0) continue;
      const Tensor result(own.dtype(), {own.shape()[0], width});
      const Matrix<const T> matrix{call.input(weights).data<T>() + expert * depth * width, shape[2]};
      multiply<T>({own.shape()[0],
                   width,
                   depth,
                   {own.data<T>(), depth},
                   input_axis(call) == 1 ? matrix : matrix.transposed(),
                   {result.data<T>(), width}});
      for (const T* row = result.data<T>(); int64_t place : chosen[expert])
        std::copy_n(std::exchange(row, row + width), width, call.output().data<T>() + place * width);
    }
  });
}

void linear_gradient(Backward& b) {
  const bool is_transposed = b.attributes().flag("transposed");
  const Dim experts = b.site().dims(weights)[0];
  check<Unsupported>(experts.is_fixed(), "its gradient needs a fixed number of experts");
  b.give(rows, b.op("ExpertLinear", {b.gradient(), b.input(weights), b.input(choices)},
                    {{"transposed", is_transposed ? 0 : 1}}));
  std::vector factors{b.gradient(), b.input(rows), b.input(choices)};
  if (is_transposed) std::swap(factors[0], factors[1]);
  b.give(weights, b.op("ExpertLinearGradient", factors, {{"experts", experts.size()}}));
}

void linear_sharding(Placing& p) {
  if (p.splits_tokens) {
    p.split({ShardedAxis::input(rows, 0), ShardedAxis::input(choices, 0), ShardedAxis::output(0, 0)});
    return;
  }
  p.split({ShardedAxis::input(weights, output_axis(p.site)), ShardedAxis::output(0, 1)});
  p.split({ShardedAxis::input(rows, 1), ShardedAxis::input(weights, input_axis(p.site))}).result =
      Strategy::summands;
}

// For each expert: its rows of input 0, transposed, times its rows of input 1.
void weights_gradient_shapes(Site& site) {
  for (size_t port : {0, 1}) check_rows(site, port);
  const int64_t experts = site.attributes().integer("experts");
  check(experts >= 0, "there cannot be {} experts", experts);
  site.set_dims(0, {experts, site.dims(0)[1], site.dims(1)[1]});
}

template <class T>
void sum_by_expert(const Call& call) {
  const int64_t experts = call.output().shape()[0], height = call.output().shape()[1],
                width = call.output().shape()[2];
  const auto chosen = rows_by_expert(call.input(choices), experts);
  parallel_for(experts, matmul_ns(height, width, call.input(choices).count() / experts + 1),
               [&](int64_t begin, int64_t end) {
                 for (int64_t expert = begin; expert < end; ++expert) {
                   T* result = call.output().data<T>() + expert * height * width;
                   if (chosen[expert].empty()) {
                     std::fill_n(result, height * width, T{0});
                     continue;
                   }
                   const Tensor left = rows_at(call.input(0), chosen[expert]),
                                right = rows_at(call.input(1), chosen[expert]);
                   multiply<T>({height,
                                width,
                                left.shape()[0],
                                Matrix<const T>{left.data<T>(), height}.transposed(),
                                {right.data<T>(), width},
                                {result, width}});
                 }
               });
}

// By rank: the rows whose experts it has, where each rank has `experts` neighbouring ones.
std::vector<Integers> rows_by_rank(const Call& call) {
  const int64_t experts = call.attributes().integer("experts");
  std::vector<Integers> found(rank_count(call));
  for (int64_t row = 0; int64_t choice : call.input(0).values<int64_t>()) {
    check_choice(choice, experts * rank_count(call));
    found[choice == no_expert ? 0 : choice / experts].push_back(row++);
  }
  return found;
}

// The most rows that this rank has for any one rank.
Operator expert_load() {
  return by_rank({.name = "ExpertLoad",
                  .dtypes = {DType::int64},
                  .shapes = [](Site& site) { site.set_dims(0, {}); },
                  .compute =
                      [](const Call& call) {
                        *call.output().data<int64_t>() =
                            std::ssize(std::ranges::max(rows_by_rank(call), {}, &Integers::size));
                      }});
}

// From the choices and every rank's load. Each rank is sent as many slots as the greatest load, so no row is
// dropped. It gives the row in each slot, that row's choice among the receiver's experts, and each row's
// slot.
void route(const Call& call) {
  const int64_t experts = call.attributes().integer("experts");
  const int64_t capacity = std::max<int64_t>(std::ranges::max(call.input(1).values<int64_t>()), 1);
  Integers sources(capacity * rank_count(call)), chosen(sources.size(), no_expert);
  for (int64_t first = 0; const Integers& sent : rows_by_rank(call)) {
    check(std::ssize(sent) <= capacity, "the loads are not those of these choices");
    for (int64_t slot = first; int64_t row : sent) {
      sources[slot] = row;
      chosen[slot] = std::max(call.input(0).data<int64_t>()[row] - first / capacity * experts, no_expert);
      call.output(2).data<int64_t>()[row] = slot++;
    }
    first += capacity;
  }
  call.set_output(0, Tensor::list(sources));
  call.set_output(1, Tensor::list(chosen));
}

void route_shapes(Site& site) {
  check(site.rank(0) == 1 && may_equal(site.dims(1), {rank_count(site)}),
        "it needs a list of choices, and a load from each rank");
  const Dim slots = Dim::unknown(round_up(site.dims(0)[0].size(), rank_count(site)));
  for (size_t port : {0, 1}) site.set_dims(port, {slots});
  site.set_dims(2, site.dims(0));
}

const OperatorFamily family{
    "Mixtures of experts",
    {
        {.name = "ExpertLinear",
         .inputs = {3},
         .traits = {Trait::matmul},
         .in_onnx = false,
         .types = linear_types,
         .shapes = linear_shapes,
         .compute =
             [](const Call& call) {
               dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() { apply_experts<T>(call); });
             },
         .work =
             [](const Site& site) {
               return 2 * site.output().nominal_count() * static_cast<double>(site.dims(rows)[1].size());
             },
         .gradient = linear_gradient,
         .sharding = linear_sharding},
        {.name = "ExpertLinearGradient",
         .inputs = {3},
         .in_onnx = false,
         .types = linear_types,
         .shapes = weights_gradient_shapes,
         .compute =
             [](const Call& call) {
               dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() { sum_by_expert<T>(call); });
             },
         .work =
             [](const Site& site) {
               return 2 * site.input(0).nominal_count() * static_cast<double>(site.dims(1)[1].size());
             }},
        expert_load(),
        by_rank({.name = "ExpertRoutes",
                 .inputs = {2},
                 .outputs = {3},
                 .dtypes = {DType::int64},
                 .types = rules::same_dtypes,
                 .shapes = route_shapes,
                 .compute = route}),
    }};

}  // namespace
}  // namespace actorflow
