#include "engine/kernels/cpu/onednn_matmul.hpp"

#include <algorithm>
#include <array>

#include "engine/kernels/efficiency.hpp"
#include "engine/kernels/shared_launch.hpp"
#include "engine/ops/onednn_isa.hpp"
#include "engine/ops/quantized_matmul.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow::onednn {
namespace {

// An AMX tile has 16 rows of 16 words.
constexpr int64_t tile_size = 16;
// As panels of one column the weights have plain strides, which oneDNN can read.
constexpr int64_t one_column = 1;

bool uses_amx() { return onednn_uses(dnnl_cpu_isa_avx512_core_amx); }

// How many times faster than float32 oneDNN's instructions are at their peak. For AMX, Intel gives 2,048 int8
// or 1,024 bfloat16 operations a cycle, against 256 for VNNI and 64 for float32.
double peak_speedup(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::int8) return uses_amx() ? 32 : 4;
  return uses_amx() ? 16 : speedup(arithmetic);
}

double sums_ns(const NarrowMatmul& narrow) {
  const Arithmetic arithmetic = narrow.arithmetic;
  // A part of a tile or of a vector costs as much as a whole.
  const int64_t unit = uses_amx() ? tile_size : 1;
  const auto rows = static_cast<double>(round_up(narrow.rows, unit));
  const int64_t depth = narrow.taps * round_up(narrow.depth, unit * word_depth(arithmetic)),
                columns = narrow.groups * round_up(narrow.columns / narrow.groups, vector_lanes());
  if (!is_faster(arithmetic)) return packed_matmul_ns(rows, depth, columns, arithmetic);
  // Loading the tiles keeps AMX well below its peak.
  const double share = uses_amx() ? efficiency::amx : efficiency::interleaved,
               weights = static_cast<double>(depth * columns);
  return std::max(arithmetic_ns(2 * rows * weights, share * peak_speedup(arithmetic)),
                  memory_ns(static_cast<double>(size_of(weights_dtype(arithmetic))) * weights)) +
         traffic_ns(4 * rows * static_cast<double>(columns));
}

double estimated_ns(const Site& site, const NarrowMatmul& narrow) {
  // Windows are read from a padded copy, and the epilogue is a second pass over the sums.
  const double copies = narrow.taps > 1 ? 3 : 1,
               input_bytes =
                   static_cast<double>(size_of(row_dtype(narrow.arithmetic))) * site.input(0).nominal_count();
  return call_ns + sums_ns(narrow) + traffic_ns(copies * input_bytes) +
         (traffic_ns(4) + Epilogue(site).element_ns()) * site.output().nominal_count();
}

// oneDNN adds a bias in float32, so integer sums get theirs in `finish_all`.
bool adds_bias(const Site& site, Arithmetic arithmetic) {
  return arithmetic != Arithmetic::int8 && Epilogue(site).bias_port;
}

// Even where there is VNNI, oneDNN may fall back to older code for some shapes, and that saturates.
dnnl::primitive_desc describe_exactly(const Site& site, const NarrowMatmul& narrow) {
  const dnnl::primitive_desc found =
      narrow.describe(site, narrow.arithmetic, adds_bias(site, narrow.arithmetic));
  const bool is_exact = narrow.arithmetic != Arithmetic::int8 ||
                        std::ranges::any_of(std::array{"vnni", "amx", "avx10"},
                                            [&](const char* isa) { return is_implemented_with(found, isa); });
  return is_exact ? found : dnnl::primitive_desc();
}

void finish_all(const PackedMatmul& matmul, const Epilogue& epilogue, float* sums, int64_t rows) {
  constexpr int64_t height = 24;
  // With row sums of -1, `subtract_zero_points` adds one integer to each column.
  std::array<int32_t, height> minus_ones{};
  minus_ones.fill(-1);
  const int64_t columns = matmul.columns, width = max_panel_width(), panels = divide_up(columns, width);
  const double block_ns = static_cast<double>(height * width) * (traffic_ns(8) + epilogue.element_ns());
  parallel_for(divide_up(rows, height) * panels, block_ns, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t row = block / panels * height, column = block % panels * width;
      const int64_t block_rows = std::min(height, rows - row),
                    block_columns = std::min(width, columns - column);
      const Tile part{sums + row * columns + column, columns};
      const StoredEpilogue finish = matmul.finish.at(row, column);
      if (finish.has_integer_sums())
        subtract_zero_points(part, block_rows, block_columns, minus_ones.data(),
                             reinterpret_cast<const int32_t*>(finish.bias));
      epilogue.store(matmul.c.at(row, column), part, block_rows, block_columns, finish);
    }
  });
}

void multiply(const Primitive& primitive, const PackedWeights& weights, bool takes_zero_point,
              const Call& call) {
  const Quantization input = weights.input_quantization(call);
  const FiringMatmul matmul(weights, call, {call.output(), weights.columns},
                            {input.scale, takes_zero_point ? 0 : input.zero_point});
  // A float32 result has room for its own sums.
  const Scratch scratch(matmul.c.is_float32() ? 0 : call.output().count());
  float* sums = matmul.c.is_float32() ? matmul.c.floats() : scratch.data();
  primitive.run({.source = call.input(0).bytes(),
                 .destination = sums,
                 .bias = matmul.finish.has_integer_sums() ? nullptr : matmul.finish.bias,
                 .source_zero_point = takes_zero_point ? &input.zero_point : nullptr});
  finish_all(matmul, weights.epilogue, sums, call.output().count() / weights.columns);
}

Bind prepare(const Site& nominal, const NarrowMatmul& narrow) {
  const auto reordered = std::make_shared<Weights>(narrow.weights, nominal.input(1).value);
  const bool is_shareable = has_shareable_weights(nominal);
  const auto bind = [=](const Site& site, const std::shared_ptr<const PackedWeights>& weights) -> Launch {
    const dnnl::primitive_desc description = describe_exactly(site, narrow);
    if (!description || !weights->epilogue.fits(site, count_of(description.dst_desc().get_dims()))) return {};
    Launch alone = [weights, takes_zero_point = narrow.takes_zero_point,
                    primitive = Primitive(description, *reordered)](const Call& call) {
      multiply(primitive, *weights, takes_zero_point, call);
    };
    // oneDNN may order its sums by the number of rows, so the runs' rows are not stacked.
    if (!is_shareable) return alone;
    return shareable(site, count_of(description.dst_desc().get_dims()) / narrow.columns, std::move(alone));
  };
  return prepares_weights(narrow.arithmetic, narrow.columns, one_column, bind)(nominal);
}

}  // namespace

bool is_faster(Arithmetic arithmetic) { return peak_speedup(arithmetic) > speedup(arithmetic); }

std::optional<Arithmetic> require_narrow_arithmetic(Query& query, int64_t terms) {
  const Site& site = query.site;
  if (!query.require(site.input(1).is_constant(), "its weights are not constant")) return std::nullopt;
  if (is_quantized_matmul(site.node())) {
    const bool fits =
        query.require(onednn_uses_vnni(), "oneDNN would saturate without VNNI or AMX") &&
        require_quantized_input(query) &&
        query.require(!matmul_ports::weight_zero_points.find(site), "its weights have zero points");
    return fits ? std::optional(Arithmetic::int8) : std::nullopt;
  }
  const bool fits =
      query.require(onednn_uses(dnnl_cpu_isa_avx512_core_bf16), "the processor has no bfloat16") &&
      query.require(std::ranges::count(arithmetics_for(query), Arithmetic::bfloat16) != 0,
                    "it is in neither int8 nor bfloat16") &&
      query.require(terms <= max_terms, "its sums are too long");
  return fits ? std::optional(Arithmetic::bfloat16) : std::nullopt;
}

Strides weight_strides(Arithmetic arithmetic, Shape shape, const std::vector<int>& order) {
  shape[order.back()] = round_up(shape[order.back()], word_depth(arithmetic));
  return Layout(order).strides(shape);
}

std::optional<Candidate> narrow_candidate(Query& query, const NarrowMatmul& narrow) {
  const Site& site = query.site;
  // Asking takes a while. A dense matmul that oneDNN is no faster at goes to the engine's own kernels
  // anyway.
  const bool may_win = is_faster(narrow.arithmetic) || narrow.groups > 1;
  if (!query.require(!may_win || describe_exactly(site, narrow), "oneDNN has no fast and exact code for it"))
    return std::nullopt;
  Candidate candidate = query.in_float32(estimated_ns(site, narrow),
                                         [narrow](const Site& nominal) { return prepare(nominal, narrow); });
  candidate.inputs[0] = row_storage(narrow.arithmetic, site.input(0));
  candidate.inputs[1] = panel_form(narrow.arithmetic, narrow.weights_order, one_column);
  return candidate;
}

}  // namespace actorflow::onednn
