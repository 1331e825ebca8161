// MatMul and Gemm in FRACTAL_NZ. There, each block of 16 columns is stored as one tall matrix.
#include <algorithm>

#include "engine/kernels/cube/blocks.hpp"
#include "engine/kernels/matmul_node.hpp"
#include "engine/kernels/scratch.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/tensor/strided.hpp"

namespace actorflow::cube {
namespace {

// The matrices along a tensor's last two axes.
struct Stack {
  explicit Stack(const Shape& shape)
      : batch(shape.begin(), shape.end() - 2),
        rows(shape[shape.size() - 2]),
        block_stride(round_up(rows, block) * block),
        matrix_stride(divide_up(shape.back(), block) * block_stride) {}

  int64_t offset(int64_t matrix, int64_t row) const { return matrix * matrix_stride + row * block; }

  Shape batch;
  int64_t rows, block_stride, matrix_stride;
};

class FractalMatmul {
 public:
  FractalMatmul(const Site& site, std::shared_ptr<const Epilogue> epilogue)
      : epilogue_(std::move(epilogue)),
        sizes_(matrix_sizes(site)),
        a_(site.input(0).nominal_shape()),
        b_(site.input(1).nominal_shape()),
        result_(site.output().nominal_shape()) {
    for (int64_t depth = 0; depth < sizes_.depth; depth += block)
      blocks_.push_back(depth / block * a_.block_stride);
    const Shape batch = to_shape(broadcast(to_dims(a_.batch), to_dims(b_.batch)));
    const StridedLoop<2> pairs(batch,
                               {broadcast_strides(a_.batch, batch), broadcast_strides(b_.batch, batch)});
    for (int64_t matrix = 0; matrix < pairs.count(); ++matrix)
      pairs.run(matrix, matrix + 1, [&](auto at, int64_t) { add_strips(matrix, at[0], at[1]); });
    fits = sizes_.depth > 0 && site.output().dims->back() == sizes_.columns &&
           epilogue_->fits(site, pairs.count() * a_.rows * sizes_.columns);
  }

  bool fits;

  void operator()(const Call& call) const {
    const int64_t across = divide_up(sizes_.columns, block);
    const double item_ns = block_matmul_ns(static_cast<double>(strips_[0].rows), sizes_.depth, block);
    parallel_for(std::ssize(strips_) * across, item_ns, [&](int64_t begin, int64_t end) {
      const Scratch turned(sizes_.is_transposed ? round_up(sizes_.depth, block) * block : 0);
      for (int64_t item = begin; item < end; ++item)
        multiply(call, strips_[item / across], item % across, turned.data());
    });
    clear_padding(call.output());
  }

 private:
  // Rows that lie in one matrix of each tensor.
  struct Strip {
    int64_t a, b, result, rows;
  };

  // A fused Reshape cuts the result into other matrices than the operands'.
  void add_strips(int64_t matrix, int64_t a_matrix, int64_t b_matrix) {
    for (int64_t row = 0; row < a_.rows; row += strips_.back().rows) {
      const int64_t overall = matrix * a_.rows + row, result_row = overall % result_.rows;
      strips_.push_back({a_.offset(a_matrix, row), b_.offset(b_matrix, 0),
                         result_.offset(overall / result_.rows, result_row),
                         std::min({strip_rows, a_.rows - row, result_.rows - result_row})});
    }
  }

  void multiply(const Call& call, const Strip& strip, int64_t column_block, float* turned) const {
    const float* b = call.input(1).data<float>() + strip.b;
    const BlockMatmul product{.a = {call.input(0).data<float>() + strip.a, block},
                              .rows = strip.rows,
                              .blocks = blocks_,
                              .b = sizes_.is_transposed ? turned : b + column_block * b_.block_stride,
                              .first_column = column_block * block,
                              .columns = std::min(block, sizes_.columns - column_block * block),
                              .offset = strip.result + column_block * result_.block_stride};
    if (sizes_.is_transposed)
      load_transposed(turned, product, b + product.first_column * block, b_.block_stride);
    multiply_blocks(product, *epilogue_, call);
  }

  std::shared_ptr<const Epilogue> epilogue_;
  MatrixSizes sizes_;
  Stack a_, b_, result_;
  std::vector<int64_t> blocks_;
  std::vector<Strip> strips_;
};

Bind prepare(const Site& nominal) {
  return [epilogue = std::make_shared<const Epilogue>(nominal)](const Site& site) -> Launch {
    const FractalMatmul product(site, epilogue);
    return product.fits ? product : Launch();
  };
}

void offer_matmul(Query& query) {
  const Site& site = query.site;
  const auto holds_matrices = [](const Facts& facts) {
    return facts.dims && facts.dims->size() >= 2 && facts.dims->size() <= Layout::max_rank;
  };
  if (!query.require_float32() ||
      !query.require(
          holds_matrices(site.input(0)) && holds_matrices(site.input(1)) && holds_matrices(site.output()),
          "FRACTAL_NZ does not fit the rank of a port") ||
      !require_plain_sums(query)) {
    return;
  }
  const MatrixSizes sizes = matrix_sizes(site);
  const double sums = site.output().nominal_count(),
               rows = sums / static_cast<double>(std::max<int64_t>(sizes.columns, 1));
  Candidate candidate = query.in_float32(
      block_matmul_ns(rows, sizes.depth, sizes.columns) + Epilogue(site).element_ns() * sums, prepare);
  set_layouts(candidate, site, Layout::fractal_nz(site.output().dims->size()),
              Layout::fractal_nz(site.rank(1)));
  candidate.inputs[0].layout = Layout::fractal_nz(site.rank(0));
  query.offer(std::move(candidate));
}

const KernelRegistration registration{
    {.name = "cube.matmul", .ops = {"MatMul", "Gemm"}, .target = Target::cube, .offer = offer_matmul}};

}  // namespace
}  // namespace actorflow::cube
