#include "engine/kernels/cpu/packed_weights.hpp"

#include <algorithm>
#include <numeric>

#include "engine/kernels/precision.hpp"
#include "engine/kernels/storage.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/quantized_matmul.hpp"
#include "engine/tensor/shared_weights.hpp"

namespace actorflow {

bool require_quantized_input(Query& query) {
  const Facts& input = query.site.input(0);
  return query.require(!is_quantized_matmul(query.site.node()) || input.dtype == DType::uint8 ||
                           (input.rounded_to && input.rounded_to->quantization),
                       "its input is not quantised");
}

// Fewer weights than this may well stay in cache from run to run.
constexpr double min_streamed_weights = 1 << 16;

std::vector<Arithmetic> arithmetics_for(const Query& query, size_t weights_port) {
  const Facts& weights = query.site.input(weights_port);
  if (weights.dtype == DType::int8) return {Arithmetic::int8};
  // Weights that change would have to be narrowed for each run.
  if (!weights.is_constant()) return {Arithmetic::float32};
  const DType wanted = wanted_dtypes(query.site, query.context.options.precision).inputs[weights_port];
  if (wanted == DType::float16) return {Arithmetic::float16_weights};
  const bool has_narrow_rows = input_storages(query, 0).back().dtype == DType::bfloat16;
  // A float32 export of a bfloat16 checkpoint loses nothing by it, and a token reads half as many bytes.
  const bool is_streamed = query.context.options.target == Target::cpu &&
                           has_trait(query.site.node(), Trait::matmul) && !pinned_dtype(query.site.node()) &&
                           weights.nominal_count() >= min_streamed_weights;
  if (wanted != DType::bfloat16 && !((has_narrow_rows || is_streamed) && fits_bfloat16(weights)))
    return {Arithmetic::float32};
  if (has_narrow_rows && has_bfloat16_dot()) return {Arithmetic::bfloat16, Arithmetic::bfloat16_weights};
  return {Arithmetic::bfloat16_weights};
}

Form panel_form(Arithmetic arithmetic, const std::vector<int>& order, int64_t width) {
  const Layout::Block columns{static_cast<int16_t>(order.front()), static_cast<int16_t>(width)},
      word{static_cast<int16_t>(order.back()), static_cast<int16_t>(word_depth(arithmetic))};
  std::vector blocks{columns};
  if (word.size > 1)
    blocks.insert(arithmetic == Arithmetic::float16_weights ? blocks.begin() : blocks.end(), word);
  return {weights_dtype(arithmetic), Layout(order, blocks)};
}

Form row_storage(Arithmetic arithmetic, const Facts& rows) {
  return arithmetic == Arithmetic::int8 && rows.rounded_to ? *rows.rounded_to : Form{row_dtype(arithmetic)};
}

PackedWeights::PackedWeights(const Site& site, Arithmetic arithmetic, int64_t columns, int64_t width)
    : arithmetic(arithmetic), columns(columns), width(width), epilogue(site) {
  if (arithmetic != Arithmetic::int8) return;
  scales_port_ = matmul_ports::weight_scales.find(site);
  zero_points_port_ = matmul_ports::weight_zero_points.find(site);
  input_scale_port_ = matmul_ports::input_scale.find(site);
  input_zero_point_port_ = matmul_ports::input_zero_point.find(site);
}

void PackedWeights::renumber_ports(const std::function<size_t(size_t)>& outer) {
  port = outer(port);
  for (auto* own : {&epilogue.bias_port, &epilogue.residual_port, &scales_port_, &zero_points_port_,
                    &input_scale_port_, &input_zero_point_port_}) {
    if (*own) *own = outer(**own);
  }
}

void PackedWeights::prepare(const Site& site, Tensor panels) {
  own_panels_ = panels;
  if (arithmetic != Arithmetic::int8) return;
  if (!panels) panels = site.value(port);
  const int64_t depth = panels.stored_count() / round_up(columns, width);
  constexpr int64_t word = word_depth(Arithmetic::int8);
  std::vector<int32_t> sums(width * word);
  for (const int8_t* row = panels.data<int8_t>(); std::ssize(column_sums_) < columns;) {
    std::ranges::fill(sums, 0);
    for (int64_t k = 0; k < depth; k += word, row += sums.size())
      std::transform(sums.begin(), sums.end(), row, sums.begin(), std::plus{});
    for (auto first = sums.begin(); first != sums.end(); first += word)
      column_sums_.push_back(std::reduce(first, first + word));
  }
  if (!zero_points_port_) return;
  const auto given = site.value(*zero_points_port_).values<int8_t>();
  zero_points_.assign(given.begin(), given.end());
  for (int64_t column = 0; column < columns; ++column)
    column_sums_[column] -= static_cast<int32_t>(depth) * zero_points_[column];
}

Quantization PackedWeights::input_quantization(const Call& call) const {
  if (!input_scale_port_) return call.input(0).form().quantization;
  return {*call.input(*input_scale_port_).data<float>(),
          input_zero_point_port_ ? *call.input(*input_zero_point_port_).data<uint8_t>() : 0};
}

FiringMatmul::FiringMatmul(const PackedWeights& weights, const Call& call, const StoredTile& result,
                           Quantization input)
    : PackedMatmul{.arithmetic = weights.arithmetic,
                   .panels = reinterpret_cast<const float*>(
                       (weights.own_panels_ ? weights.own_panels_ : call.input(weights.port)).bytes()),
                   .width = weights.width,
                   .columns = weights.columns,
                   .c = result,
                   .finish = weights.epilogue.stored_epilogue(call, weights.columns),
                   .zero_points = weights.zero_points_.empty() ? nullptr : weights.zero_points_.data()},
      scaling_(weights.scales_port_ ? 3 * columns : 0) {
  if (!weights.scales_port_) return;
  // An activation takes the sums as real numbers.
  scale_columns(finish, scaling_.data(),
                {input, call.input(*weights.scales_port_).data<float>(), finish.bias,
                 weights.column_sums_.data(), columns},
                finish.unit(weights.epilogue.has_program() ? StoredTile() : result));
}

Prepare prepares_weights(Arithmetic arithmetic, int64_t columns, int64_t width,
                         std::function<Launch(const Site&, const std::shared_ptr<const PackedWeights>&)> bind,
                         std::function<Tensor(const Site&)> repack) {
  return [=, bind = std::move(bind), repack = std::move(repack)](const Site& nominal) -> Bind {
    const auto weights = std::make_shared<PackedWeights>(nominal, arithmetic, columns, width);
    weights->prepare(nominal, repack ? share_weights(repack(nominal)) : Tensor());
    return [bind, weights](const Site& site) { return bind(site, weights); };
  };
}

void offer_matmul(Query& query, const Candidate& candidate) {
  const auto residual = Epilogue(query.site).residual_port;
  offer_in_each_storage(query, candidate, residual ? std::vector{*residual} : std::vector<size_t>{});
}

}  // namespace actorflow
