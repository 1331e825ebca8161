#include "engine/kernels/cube/blocks.hpp"

#include <algorithm>

#include "engine/kernels/cost.hpp"
#include "engine/kernels/efficiency.hpp"

namespace actorflow::cube {

void multiply_blocks(const BlockMatmul& matmul, const Epilogue& epilogue, const Call& call) {
  float* sums = call.output().data<float>() + matmul.offset;
  RegisterEpilogue finish = epilogue.finish(call, block);
  if (finish.bias != nullptr) finish.bias += matmul.first_column;
  if (finish.residual != nullptr) finish.residual += matmul.offset;
  const int64_t width = std::min(block, max_panel_width());
  for (int64_t column = 0; column < matmul.columns; column += width) {
    multiply_panel({.a = matmul.a,
                    .first_row = matmul.first_row,
                    .rows = matmul.rows,
                    .runs = matmul.blocks,
                    .run_length = matmul.block_depth,
                    .b = matmul.b + column,
                    .b_stride = block,
                    .columns = std::min(width, matmul.columns - column),
                    .c = {sums + column, block},
                    .finish = finish.at(0, column)});
  }
  epilogue.activate({sums, block}, matmul.rows, matmul.columns);
}

void load_transposed(float* to, const BlockMatmul& matmul, const float* from, int64_t stride) {
  for (int64_t index = 0; index < std::ssize(matmul.blocks); ++index) {
    pack_panel(to + index * matmul.block_depth * block, block, from + index * stride, 1, block,
               matmul.block_depth, matmul.columns);
  }
}

double block_matmul_ns(double rows, int64_t depth, int64_t columns) {
  const auto weights = static_cast<double>(round_up(depth, block) * round_up(columns, block));
  return arithmetic_ns(2 * rows * weights, efficiency::cube) + memory_ns(4 * weights);
}

}  // namespace actorflow::cube
