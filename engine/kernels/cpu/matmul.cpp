// MatMul, Gemm and BatchedGemm.
#include <cstring>

#include "engine/kernels/cpu/packed_weights.hpp"
#include "engine/kernels/cpu/streamed_matmul.hpp"
#include "engine/kernels/matmul_node.hpp"
#include "engine/kernels/scratch.hpp"
#include "engine/kernels/storage.hpp"
#include "engine/tensor/strided.hpp"

namespace actorflow {
namespace {

void multiply_packed(const PackedWeights& weights, const MatrixSizes& sizes, const Call& call) {
  const Quantization quantization = weights.input_quantization(call);
  FiringMatmul product(weights, call, {call.output(), sizes.columns}, quantization);
  product.rows = sizes.rows;
  product.run_length = divide_up(sizes.depth, word_depth(weights.arithmetic));
  product.a = {reinterpret_cast<const float*>(call.input(0).bytes()),
               product.run_length * row_words(weights.arithmetic)};
  if (sizes.depth % word_depth(weights.arithmetic) == 0) return multiply(product, weights.epilogue);

  // Rows must be whole words, so these are copied with zeros after them.
  const Scratch padded(sizes.rows * product.a.stride);
  const int64_t row_bytes = sizes.depth * size_of(call.dtype(0));
  std::memset(padded.data(), quantization.zero_point, sizes.rows * product.a.stride * sizeof(float));
  for (int64_t row = 0; row < sizes.rows; ++row)
    std::memcpy(padded.data() + row * product.a.stride, call.input(0).bytes() + row * row_bytes, row_bytes);
  product.a.data = padded.data();
  multiply(product, weights.epilogue);
}

Launch bind_packed(const Site& site, const std::shared_ptr<const PackedWeights>& weights) {
  const MatrixSizes sizes = matrix_sizes(site);
  if (!weights->epilogue.fits(site, sizes.rows * sizes.columns) ||
      site.output().dims->back() != sizes.columns)
    return {};
  return [weights, sizes](const Call& call) { multiply_packed(*weights, sizes, call); };
}

void offer_packed(Query& query) {
  if (!require_plain_matmul(query) || !require_quantized_input(query)) return;
  const Site& site = query.site;
  const auto [rows, depth, columns, is_transposed] = matrix_sizes(site);
  const double activation_ns = Epilogue(site).element_ns() * site.output().nominal_count();
  const int64_t width = panel_width(columns);
  for (const Arithmetic arithmetic : arithmetics_for(query)) {
    Candidate candidate = query.in_float32(
        packed_matmul_ns(static_cast<double>(rows), depth, columns, arithmetic) + activation_ns,
        prepares_weights(arithmetic, columns, width, bind_packed));
    candidate.inputs[0] = row_storage(arithmetic, site.input(0));
    candidate.inputs[1] =
        panel_form(arithmetic, is_transposed ? std::vector{0, 1} : std::vector{1, 0}, width);
    offer_matmul(query, candidate);
  }
}

// Input 0 or 1, as a stack of the matrices that the matmul sees.
struct Stack {
  Stack(const Site& site, size_t port) : batch(site.input(port).nominal_shape()), port(port) {
    rows = batch.end()[-2];
    row_stride = columns = batch.back();
    batch.resize(batch.size() - 2);
    if (!site.attributes().flag(port == 0 ? "transA" : "transB")) return;
    std::swap(rows, columns);
    std::swap(row_stride, column_stride);
  }

  Matrix<const float> matrix(const Call& call, int64_t index) const {
    return {call.input(port).data<float>() + index * rows * columns, row_stride, column_stride};
  }

  Shape batch;
  size_t port;
  int64_t rows, columns, row_stride, column_stride = 1;
};

// The two stacks, where those that share their right factor have become one tall matrix.
std::pair<Stack, Stack> stacks_of(const Site& site) {
  Stack a(site, 0), b(site, 1);
  if (count_of(b.batch) == 1 && !site.attributes().flag("transA")) {
    a.rows *= count_of(a.batch);
    a.batch = b.batch = {};
  }
  return {a, b};
}

Bind prepare_streamed(Arithmetic arithmetic, const Site& nominal) {
  return [arithmetic, epilogue = std::make_shared<const Epilogue>(nominal)](const Site& site) -> Launch {
    const auto [a, b] = stacks_of(site);
    const Shape batch = to_shape(broadcast(to_dims(a.batch), to_dims(b.batch)));
    if (a.columns == 0 || !epilogue->fits(site, count_of(batch) * a.rows * b.columns) ||
        site.output().dims->back() != b.columns ||
        (epilogue->bias_port && product(site.dims(*epilogue->bias_port)) != b.columns))
      return {};
    const StridedLoop<2> pairs(batch, {broadcast_strides(a.batch, batch), broadcast_strides(b.batch, batch)});
    return [=](const Call& call) {
      const RegisterEpilogue finish = epilogue->finish(call, b.columns);
      parallel_for(pairs.count(), packed_matmul_ns(static_cast<double>(a.rows), a.columns, b.columns),
                   [&](int64_t begin, int64_t end) {
                     for (int64_t item = begin; item < end; ++item) {
                       pairs.run(item, item + 1, [&](auto at, int64_t) {
                         const Matrix<float> result{call.output().data<float>() + item * a.rows * b.columns,
                                                    b.columns};
                         const Gemm<float> product{
                             a.rows, b.columns, a.columns, a.matrix(call, at[0]), b.matrix(call, at[1]),
                             result};
                         if (arithmetic == Arithmetic::bfloat16)
                           return multiply_rounded(product, finish.at(item * a.rows, 0), *epilogue);
                         multiply_streamed(product, finish.at(item * a.rows, 0), *epilogue,
                                           divide_up(parallel_width(), pairs.count()));
                       });
                     }
                   });
    };
  };
}

void offer_streamed(Query& query) {
  const Site& site = query.site;
  if (!query.require_float32() ||
      !query.require(site.rank(0) >= 2 && site.rank(1) >= 2, "an input is a vector"))
    return;
  const Epilogue epilogue(site);
  const Dims bias = epilogue.bias_port ? site.dims(*epilogue.bias_port) : Dims{};
  if (!query.require(site.attributes().real("alpha", 1) == 1 && site.attributes().real("beta", 1) == 1,
                     "it scales") ||
      !query.require(!epilogue.bias_port || (!bias.empty() && product(bias) == bias.back() &&
                                             may_equal(bias.back(), Stack(site, 1).columns)),
                     "its bias is not one value a column"))
    return;
  const Stack b(site, 1);
  const double sums = site.output().nominal_count(),
               rows = sums / static_cast<double>(std::max<int64_t>(b.columns, 1));
  const auto offer = [&](Arithmetic arithmetic, double copied) {
    query.offer(query.in_float32(packed_matmul_ns(rows, b.rows, b.columns, arithmetic) +
                                     epilogue.element_ns() * sums + traffic_ns(4 * copied),
                                 std::bind_front(prepare_streamed, arithmetic)));
  };
  offer(Arithmetic::float32, site.input(1).nominal_count());
  // Rounding reads all of both factors before the matmul does.
  if (may_round_factors(query))
    offer(Arithmetic::bfloat16, 2 * (site.input(0).nominal_count() + site.input(1).nominal_count()));
}

const KernelRegistration registration{
    {.name = "matmul.packed",
     .ops = {"MatMul", "Gemm", "BatchedGemm", "QuantizedMatMul"},
     .target = Target::cpu,
     .offer = offer_packed},
    {.name = "matmul.streamed",
     .ops = {"MatMul", "Gemm", "BatchedGemm"},
     .target = Target::cpu,
     .offer = offer_streamed},
};

}  // namespace
}  // namespace actorflow
