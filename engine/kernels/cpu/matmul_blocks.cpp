// BlockMatMul, which is what a decoder with 4-bit weights spends its time on.
#include "engine/kernels/cpu/packed_weights.hpp"
#include "engine/kernels/efficiency.hpp"
#include "engine/kernels/scratch.hpp"
#include "engine/kernels/shared_launch.hpp"
#include "engine/kernels/storage.hpp"
#include "engine/kernels/vector/block_panels.hpp"
#include "engine/ops/quantized_matmul.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

// So many rows' sums stay in the first-level cache until they are finished.
constexpr int64_t block_rows = 8 * rows_per_pass;

class BlockMatMul {
 public:
  explicit BlockMatMul(const Site& site)
      : epilogue(site),
        scales_port(matmul_ports::weight_scales.find(site).value()),
        zero_points_port(matmul_ports::weight_zero_points.find(site)),
        format{site.attributes().integer("bits"), site.attributes().integer("block_size"),
               site.dims(scales_port)[1].size(), site.attributes().flag("quantizes_input")},
        columns(site.dims(1)[0].size()),
        width(panel_width(columns)) {}

  double nanoseconds(int64_t rows, int64_t count) const {
    // Scaling a block's sums takes about as long as this many of its multiplications.
    constexpr int64_t scaling_steps = 10;
    const auto blocks = static_cast<double>(count * format.blocks);
    const double operations = 2 * static_cast<double>(rows * (format.block_size + scaling_steps)) * blocks;
    return std::max(
        arithmetic_ns(operations, efficiency::packed * speedup(format.quantizes_rows ? Arithmetic::int8
                                                                                     : Arithmetic::float32)),
        memory_ns(4 * static_cast<double>(format.weight_words() + 1) * blocks));
  }

  void operator()(Calls calls) const {
    const StackedRows stacked(calls, columns);
    const int64_t depth = calls[0]->input(0).shape().back(), rows = stacked.count(),
                  stride = format.row_stride();
    const Scratch a(rows * stride);
    parallel_for(rows, traffic_ns(16.0 * static_cast<double>(depth)), [&](int64_t begin, int64_t end) {
      stacked.for_each_part(begin, end, [&](const StackedRows::Part& own) {
        const StoredTile input(calls[own.call]->input(0), depth);
        for (int64_t row = 0; row < own.count; ++row)
          prepare_block_row(a.data() + (begin + own.offset + row) * stride, input.at(own.row + row, 0), depth,
                            format);
      });
    });
    const int64_t panels = divide_up(columns, width), parts = divide_up(rows, block_rows),
                  height = divide_up(rows, parts);
    parallel_for(panels * parts, nanoseconds(height, width), [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t row = item % parts * rows / parts;
        multiply(calls, stacked, a.data() + row * stride, row, (item % parts + 1) * rows / parts - row,
                 item / parts * width);
      }
    });
  }

  Epilogue epilogue;
  size_t scales_port;
  std::optional<size_t> zero_points_port;
  BlockFormat format;
  int64_t columns, width;

 private:
  void multiply(Calls calls, const StackedRows& stacked, const float* a, int64_t row, int64_t rows,
                int64_t column) const {
    const Call& call = *calls[0];
    const Scratch sums(rows * width);
    const int64_t count = std::min(width, columns - column), first_block = column * format.blocks;
    const auto for_each_result = [&](const auto& visit) {
      stacked.for_each_part(row, row + rows, [&](const StackedRows::Part& own) {
        visit(own, StoredTile(calls[own.call]->output(), columns).at(own.row, column),
              epilogue.stored_epilogue(*calls[own.call], columns).at(own.row, column));
      });
    };
    const float* bias = nullptr;
    for_each_result(
        [&](const StackedRows::Part& own, const StoredTile& result, const StoredEpilogue& finish) {
          finish.fetch(result, own.count, count);
          bias = finish.bias;
        });
    multiply_block_panel(
        {.format = format,
         .a = a,
         .rows = rows,
         .weights =
             reinterpret_cast<const float*>(call.input(1).bytes()) + first_block * format.weight_words(),
         .scales = call.input(scales_port).data<float>() + first_block,
         .zero_points =
             zero_points_port ? call.input(*zero_points_port).data<uint8_t>() + first_block : nullptr,
         .width = width,
         .columns = count,
         .bias = bias,
         .c = {sums.data(), width}});
    for_each_result(
        [&](const StackedRows::Part& own, const StoredTile& result, const StoredEpilogue& finish) {
          epilogue.store(result, {sums.data() + own.offset * width, width}, own.count, count, finish);
        });
  }
};

Bind prepare(const Site& nominal) {
  return [kernel = std::make_shared<const BlockMatMul>(nominal),
          is_shareable = has_shareable_weights(nominal)](const Site& site) -> Launch {
    const Dims input = site.dims(0);
    const int64_t rows = product(std::span(input).first(input.size() - 1)).size();
    if (input.back() == 0 || !kernel->epilogue.fits(site, rows * kernel->columns)) return {};
    Launch alone = [kernel](const Call& call) { (*kernel)(std::array{&call}); };
    if (!is_shareable) return alone;
    return shareable(site, rows, std::move(alone), [kernel](Calls calls) { (*kernel)(calls); });
  };
}

void offer_blocks(Query& query) {
  const Site& site = query.site;
  if (!query.require_float32() ||
      !query.require(site.input(1).has_fixed_shape() && product(site.dims(1)) != 0,
                     "its weights have no fixed shape") ||
      !query.require(site.attributes().integer("block_size") % block_size_step == 0,
                     "it has no code for this block size"))
    return;
  const BlockMatMul kernel(site);
  const double sums = site.output().nominal_count();
  Candidate candidate = query.in_float32(
      kernel.nanoseconds(static_cast<int64_t>(sums) / kernel.columns, kernel.columns) +
          traffic_ns(4 * sums + 8 * site.input(0).nominal_count()) + kernel.epilogue.element_ns() * sums,
      prepare);
  candidate.inputs[1].layout = panel_form(Arithmetic::int8, {0, 1}, kernel.width).layout;
  const Layout by_block = panel_form(Arithmetic::float32, {0, 1}, kernel.width).layout;
  candidate.inputs[kernel.scales_port].layout = by_block;
  if (kernel.zero_points_port) candidate.inputs[*kernel.zero_points_port].layout = by_block;
  std::vector<size_t> computed{0};
  if (kernel.epilogue.residual_port) computed.push_back(*kernel.epilogue.residual_port);
  offer_in_each_storage(query, candidate, computed);
}

const KernelRegistration registration{
    {.name = "matmul.blocks", .ops = {"BlockMatMul"}, .target = Target::cpu, .offer = offer_blocks}};

}  // namespace
}  // namespace actorflow
