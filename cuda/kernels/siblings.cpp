// Linear layers that read one tensor. For few rows they are one wide matmul, and a sweep that parts it.
#include <algorithm>

#include "cuda/blas.hpp"
#include "cuda/offers.hpp"
#include "engine/check.hpp"

namespace actorflow::cuda {
namespace {

// Past this, parting the results costs more than the launches that it saves.
constexpr int64_t max_merged_elements = 1 << 20;

// Weights lie in the order in which nodes read them, so this holds unless one is shared or padded.
bool weights_lie_end_to_end(const Site& site) {
  for (size_t port = 2; port <= site.output_count(); ++port) {
    const Tensor& before = site.value(port - 1);
    if (before.bytes() + before.byte_size() != site.value(port).bytes()) return false;
  }
  return true;
}

// Exporters store equal biases once, so these are copied.
Tensor joined_biases(const Site& site) {
  const size_t count = site.output_count();
  const Tensor& first = site.value(1 + count);
  const Tensor all({first.dtype(), {}, Device::cuda}, {first.count() * static_cast<int64_t>(count)});
  for (size_t index = 0; index < count; ++index)
    gpu().copy(all.bytes() + index * first.byte_size(), site.value(1 + count + index).bytes(),
               first.byte_size());
  return all;
}

Launch one_by_one(const MatmulShape& shape, size_t count) {
  return [matmul = BlasMatmul(shape), count](const Call& call) {
    for (size_t index = 0; index < count; ++index) {
      matmul(Queue::of(call), {call.output(index).bytes(), call.input(0).bytes(),
                               call.input(1 + index).bytes(), call.input(1 + count + index).bytes()});
    }
  };
}

Launch merged(MatmulShape shape, size_t count, const Tensor& biases) {
  const int64_t columns = std::exchange(shape.columns, shape.columns * static_cast<int64_t>(count));
  Space space{{shape.rows, columns}};
  Formula formula;
  for (int64_t first = 0; first < shape.columns; first += columns) {
    formula.results.push_back(fmt::format("x{}", space.inputs.size()));
    space.inputs.push_back({shape.dtype, {shape.columns, 1}, first});
    space.outputs.push_back({shape.dtype, {columns, 1}});
  }
  const int64_t bytes = room_for({shape.dtype, {}, Device::cuda}, {shape.rows, shape.columns});
  return [matmul = BlasMatmul(shape), part = Sweep(space, formula), bytes, count, biases](const Call& call) {
    Queue& queue = Queue::of(call);
    std::byte* wide = queue.scratch(bytes + matmul.workspace_bytes());
    matmul(queue, {wide, call.input(0).bytes(), call.input(1).bytes(), biases.bytes()}, wide + bytes);
    std::vector<const void*> arrays(count, wide);
    for (const Tensor* output : call.outputs()) arrays.push_back(output->bytes());
    part(queue, arrays);
  };
}

bool has_few_rows(const Site& site) {
  return site.output().nominal_count() * static_cast<double>(site.output_count()) <= max_merged_elements;
}

Launch bind_siblings(bool allows_tf32, const Ports& ports, const Site& site) {
  const Shape weights = site.input(1).nominal_shape();
  const size_t count = site.output_count();
  if (weights[0] == 0) return {};
  const MatmulShape shape{.dtype = ports.outputs[0].dtype,
                          .rows = count_of(site.input(0).nominal_shape()) / weights[0],
                          .columns = weights[1],
                          .depth = weights[0],
                          .a = {weights[0], 1},
                          .b = {1, weights[0]},
                          .has_bias = true,
                          .allows_tf32 = allows_tf32};
  return has_few_rows(site) && weights_lie_end_to_end(site) ? merged(shape, count, joined_biases(site))
                                                            : one_by_one(shape, count);
}

void offer_siblings(Query& query) {
  const Site& site = query.site;
  Ports ports(query);
  const auto is_alike = [&](const Form& form) { return form.dtype == ports.outputs[0].dtype; };
  if (!require_reals(query) ||
      !query.require(
          std::ranges::all_of(ports.inputs, is_alike) && std::ranges::all_of(ports.outputs, is_alike),
          "its ports differ in dtype") ||
      !query.require(has_few_rows(site), "with so many rows, its members gain more from a stream each")) {
    return;
  }
  for (size_t port = 1; port <= site.output_count(); ++port) ports.inputs[port].layout = Layout({1, 0});
  offer(
      query, ports, std::bind_front(bind_siblings, query.context.options.allows_tf32),
      2 * site.input(0).nominal_count() * static_cast<double>(site.output_count() * site.dims(1)[1].size()));
}

const KernelRegistration registration{gpu_kernel("cuda.siblings", {"SiblingProducts"}, offer_siblings)};

}  // namespace
}  // namespace actorflow::cuda
