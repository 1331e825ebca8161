#include "engine/kernels/cpu/streamed_matmul.hpp"

#include "engine/kernels/cost.hpp"
#include "engine/kernels/cpu/packed_matmul.hpp"
#include "engine/kernels/scratch.hpp"
#include "engine/kernels/vector/bfloat16_words.hpp"
#include "engine/ops/long_sums.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

using Matmul = Gemm<float>;

// Up to so many rows read a panel too few times to pay for its copy.
constexpr int64_t few_rows = 4 * rows_per_pass;
// A tile's result, and one slice of each factor, stay in a core's own cache.
constexpr int64_t max_tile_rows = 256, max_tile_columns = 512;
// Larger weights would leave the shared cache between their packing and their use.
constexpr int64_t max_packed_floats = 1 << 20;

int64_t slice_depth(const Matmul& matmul) {
  // The next panel of a transposed B is one range of memory only while its depth is whole.
  const int64_t most = matmul.b.column_stride != 1 ? 1024 : matmul.a.column_stride != 1 ? 128 : 256;
  return divide_up(matmul.depth, divide_up(matmul.depth, most));
}

void fetch_next_panel(PanelMatmul& part, const Matmul& whole, int64_t done, int64_t next_column) {
  const bool ends_slice = next_column >= whole.columns;
  if (ends_slice && done + part.run_length == whole.depth) return;
  const Matrix<const float> next =
      ends_slice ? whole.b.from(done + part.run_length, 0) : whole.b.from(done, next_column);
  if (next.column_stride == 1) {
    part.upcoming_rows = {next.data, next.row_stride};
  } else if (next.column_stride == part.run_length) {
    part.upcoming = {next.data, static_cast<size_t>(part.run_length * part.columns)};
  }
}

// Packs all of B, and then runs as on constant weights. `a` is in the words of the arithmetic.
void pack_and_multiply(const Matmul& matmul, Arithmetic arithmetic, const Rows& a,
                       const RegisterEpilogue& finish, const Epilogue& epilogue) {
  const auto [rows, columns, depth, unpacked, b, result, accumulates] = matmul;
  const int64_t width = panel_width(columns), panels = divide_up(columns, width),
                words = divide_up(depth, word_depth(arithmetic));
  const Scratch packed(panels * words * width);
  parallel_for(panels, traffic_ns(8.0 * static_cast<double>(depth * width)), [&](int64_t begin, int64_t end) {
    for (int64_t at = begin * width; at < end * width; at += width)
      pack_panel(arithmetic, packed.data() + at * words, width, b.from(0, at), depth,
                 std::min(width, columns - at));
  });
  multiply({.arithmetic = arithmetic,
            .a = a,
            .rows = rows,
            .run_length = words,
            .panels = packed.data(),
            .width = width,
            .columns = columns,
            .c = {result.data, result.row_stride},
            .finish = {.bias = finish.bias,
                       .residual = {finish.residual, finish.residual_stride},
                       .low = finish.low,
                       .high = finish.high}},
           epilogue);
}

// Each tile packs its own panels, so the rows are only cut finely where the columns do not go round.
std::pair<int64_t, int64_t> tile_size(const Matmul& matmul, int64_t threads) {
  const int64_t rows = matmul.rows, wanted = threads == 1 ? 1 : 2 * threads;
  const int64_t width = panel_width(matmul.columns), panels = divide_up(matmul.columns, width);
  int64_t row_parts = std::max(divide_up(rows, max_tile_rows), std::min(wanted, rows / 128));
  const int64_t column_parts =
      std::clamp(divide_up(wanted, row_parts), divide_up(panels * width, max_tile_columns), panels);
  row_parts = std::max(row_parts, std::min(divide_up(wanted, column_parts), rows / few_rows));
  return {divide_up(rows, row_parts), divide_up(panels, column_parts) * width};
}

void multiply_pairwise(const Matmul& matmul, const RegisterEpilogue& finish) {
  sum_pairwise(matmul.result, matmul.rows, matmul.columns, matmul.depth, stretch_terms,
               [&](int64_t first, int64_t end, Matrix<float> sums) {
                 multiply_here(stretch_of(matmul, first, end, sums), {first == 0 ? finish.bias : nullptr});
               });
  apply_finish({matmul.result.data, matmul.result.row_stride}, matmul.rows, matmul.columns, finish);
}

}  // namespace

void multiply_here(const Matmul& matmul, const RegisterEpilogue& finish) {
  const auto [rows, columns, depth, a, b, result, accumulates] = matmul;
  if (result.column_stride != 1)
    return multiply_here(
        {columns, rows, depth, b.transposed(), a.transposed(), result.transposed(), accumulates});
  if (depth > max_plain_terms) return multiply_pairwise(matmul, finish);
  const int64_t width = panel_width(columns), slice = slice_depth(matmul);
  const Scratch panel(slice * width);
  PanelMatmul part{.rows = rows, .a_step = a.column_stride};
  for (int64_t done = 0; done < depth; done += slice) {
    part.a = {&a(0, done), a.row_stride};
    part.run_length = std::min(slice, depth - done);
    part.continues = done > 0;
    for (int64_t column = 0; column < columns; column += width) {
      part.columns = std::min(width, columns - column);
      const bool is_in_place = b.column_stride == 1 && part.columns % vector_lanes() == 0 &&
                               (rows <= few_rows || b.row_stride == part.columns);
      if (!is_in_place)
        pack_panel(panel.data(), width, &b(done, column), b.row_stride, b.column_stride, part.run_length,
                   part.columns);
      part.b = is_in_place ? &b(done, column) : panel.data();
      part.b_stride = is_in_place ? b.row_stride : width;
      part.c = {&result(0, column), result.row_stride};
      part.finish = finish.at(0, column);
      if (done + slice < depth) part.finish = {part.finish.bias};
      // Added last, as a residual is, so that many matmuls in a row do not make one long chain.
      if (accumulates && done == 0) part.finish = {.residual = part.c.data, .residual_stride = part.c.stride};
      part.upcoming = {};
      part.upcoming_rows = {};
      fetch_next_panel(part, matmul, done, column + width);
      multiply_panel(part);
    }
  }
}

void pack_panel(Arithmetic arithmetic, float* panel, int64_t width, Matrix<const float> from, int64_t depth,
                int64_t columns) {
  if (arithmetic == Arithmetic::float32)
    return pack_panel(panel, width, from.data, from.row_stride, from.column_stride, depth, columns);
  if (columns < width) std::fill_n(panel, divide_up(depth, 2) * width, 0.F);
  round_to_words({panel, width}, from, depth, columns);
}

void multiply_rounded(const Matmul& matmul, const RegisterEpilogue& finish, const Epilogue& epilogue) {
  constexpr int64_t strip = 64;
  const int64_t words = divide_up(matmul.depth, 2);
  const Scratch a(matmul.rows * words);
  parallel_for(divide_up(matmul.rows, strip), traffic_ns(8.0 * static_cast<double>(strip * matmul.depth)),
               [&](int64_t begin, int64_t end) {
                 for (int64_t row = begin * strip; row < end * strip; row += strip) {
                   round_to_words({a.data() + row * words, 1, words}, matmul.a.from(row, 0).transposed(),
                                  matmul.depth, std::min(strip, matmul.rows - row));
                 }
               });
  pack_and_multiply(matmul, Arithmetic::bfloat16, {a.data(), words}, finish, epilogue);
}

void multiply_streamed(const Matmul& matmul, const RegisterEpilogue& finish, const Epilogue& epilogue,
                       int64_t threads) {
  const auto [rows, columns, depth, a, b, result, accumulates] = matmul;
  // Many rows share the cost of packing all of B first.
  if (rows > max_tile_rows && a.column_stride == 1 && depth * columns <= max_packed_floats)
    return pack_and_multiply(matmul, Arithmetic::float32, {a.data, a.row_stride}, finish, epilogue);
  const auto [height, width] = tile_size(matmul, threads);
  const int64_t across = divide_up(columns, width);
  parallel_for(divide_up(rows, height) * across, packed_matmul_ns(static_cast<double>(height), depth, width),
               [&](int64_t begin, int64_t end) {
                 for (int64_t item = begin; item < end; ++item) {
                   const int64_t row = item / across * height, column = item % across * width;
                   const Matmul tile{std::min(height, rows - row),
                                     std::min(width, columns - column),
                                     depth,
                                     a.from(row, 0),
                                     b.from(0, column),
                                     result.from(row, column)};
                   multiply_here(tile, finish.at(row, column));
                   epilogue.activate({tile.result.data, result.row_stride}, tile.rows, tile.columns);
                 }
               });
}

}  // namespace actorflow
