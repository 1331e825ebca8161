// SGD, AdamW and the clipping norm, in each layout that a weight may have.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/check.hpp"
#include "engine/kernels/kernel.hpp"
#include "engine/kernels/vector/updates.hpp"
#include "engine/mesh/rank.hpp"
#include "engine/ops/optimizer_ports.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

using namespace optimizer;

constexpr int64_t block_elements = 4096;
constexpr double update_ns = 0.4, square_ns = 0.1;

// The elements of the parameter that this rank updates.
struct Piece {
  explicit Piece(const Call& call) : count(call.input(parameter).stored_count()) {
    if (call.attributes().integer("pieces", 1) == 1) return;
    check(call.run_context().rank != nullptr, "only a rank of a training job has a piece");
    const int64_t length = call.input(gradient).count();
    first = std::min(
        count, call.run_context().rank->place(group_named(call.attributes().text("group", "data"))) * length);
    count = std::min(length, count - first);
    is_whole = false;
  }

  int64_t first = 0, count;
  bool is_whole = true;
};

template <class Step>
void update_piece(const Call& call, const Piece& piece, const Step& step) {
  const DType dtype = call.dtype(parameter);
  parallel_for(divide_up(piece.count, block_elements), update_ns * block_elements,
               [&](int64_t begin, int64_t end) {
                 const int64_t first = begin * block_elements;
                 const auto at = [&](Input port, int64_t offset = 0) {
                   return call.has_input(port) ? call.input(port).bytes() + (first + offset) * size_of(dtype)
                                               : nullptr;
                 };
                 update_run({dtype, std::min(end * block_elements, piece.count) - first,
                             at(parameter, piece.first), at(gradient), at(first_moment), at(second_moment)},
                            step);
               });
}

Tensor padded_piece(const Call& call, const Piece& piece) {
  const Tensor padded(call.dtype(parameter), call.input(gradient).shape());
  const int64_t element = size_of(padded.dtype()), bytes = piece.count * element;
  std::copy_n(call.input(parameter).bytes() + piece.first * element, bytes, padded.bytes());
  std::fill_n(padded.bytes() + bytes, padded.byte_size() - bytes, std::byte{});
  return padded;
}

template <class T>
T scalar(const Call& call, Input port) {
  return *call.input(port).data<T>();
}

SgdStep sgd_step(const Call& call) {
  return {scalar<float>(call, factor), scalar<double>(call, learning_rate),
          call.attributes().real("weight_decay", 0), call.attributes().real("momentum", 0)};
}

AdamStep adam_step(const Call& call) {
  const Attributes& attributes = call.attributes();
  const double beta1 = attributes.real("beta1", 0.9), beta2 = attributes.real("beta2", 0.999);
  const auto rate = scalar<double>(call, learning_rate),
             number = static_cast<double>(scalar<int64_t>(call, updates) + 1);
  return {.factor = scalar<float>(call, factor),
          .beta1 = beta1,
          .beta2 = beta2,
          .epsilon = attributes.real("epsilon", 1e-8),
          .kept = 1 - rate * attributes.real("weight_decay", 0.01),
          .rate = rate / (1 - std::pow(beta1, number)),
          .root_scale = 1 / std::sqrt(1 - std::pow(beta2, number))};
}

template <auto StepOf>
void update(const Call& call) {
  const Piece piece(call);
  if (std::isfinite(scalar<float>(call, factor))) update_piece(call, piece, StepOf(call));
  call.set_output(0, piece.is_whole ? call.input(parameter) : padded_piece(call, piece));
}

template <auto StepOf>
void offer_update(Query& query) {
  const Site& site = query.site;
  const bool is_whole = site.attributes().integer("pieces", 1) == 1;
  for (const Layout& layout :
       is_whole ? weight_layouts(query.context.options.target, site.rank(0)) : std::vector{Layout()}) {
    Candidate candidate = query.declared(update_ns * site.output().nominal_count(), launches(update<StepOf>));
    candidate.storage = Storage::supplied;
    candidate.outputs[0].layout = layout;
    for (size_t port : {parameter, gradient, first_moment, second_moment}) {
      if (site.has_input(port)) candidate.inputs[port].layout = layout;
    }
    query.offer(std::move(candidate));
  }
}

void sum_squares_by_blocks(const Call& call) {
  const std::span values = call.input(0).values<float>();
  Reals sums(divide_up(std::ssize(values), block_elements));
  parallel_for(std::ssize(sums), square_ns * block_elements, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * block_elements;
      sums[block] = sum_squares(values.data() + first, std::min(block_elements, std::ssize(values) - first));
    }
  });
  *call.output().data<double>() = std::accumulate(sums.begin(), sums.end(), 0.0);
}

void offer_sum_of_squares(Query& query) {
  const Site& site = query.site;
  if (!query.require(site.dtype(0) == DType::float32, "it takes float32")) return;
  for (const Layout& layout : weight_layouts(query.context.options.target, site.rank(0))) {
    Candidate candidate =
        query.declared(square_ns * site.input(0).nominal_count(), launches(sum_squares_by_blocks));
    candidate.inputs[0].layout = layout;
    query.offer(std::move(candidate));
  }
}

const KernelRegistration registration{
    {.name = "sgd", .ops = {"SGD"}, .provider = Provider::runtime, .offer = offer_update<sgd_step>},
    {.name = "adamw", .ops = {"AdamW"}, .provider = Provider::runtime, .offer = offer_update<adam_step>},
    {.name = "squares.blocks", .ops = {"SumOfSquares"}, .offer = offer_sum_of_squares},
};

}  // namespace
}  // namespace actorflow
