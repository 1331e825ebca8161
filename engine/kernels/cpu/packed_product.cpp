#include "engine/kernels/cpu/packed_product.hpp"

#include <algorithm>

#include "engine/kernels/cost.hpp"
#include "engine/ops/long_sums.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

// A panel goes in slices, and the next is fetched while one is used. Few rows make short work of a slice, and
// would wait long for a large first one.
int64_t slice_depth(int64_t rows) { return rows <= 64 ? 192 : 768; }
// The floats that the cores' own caches can be expected to keep.
constexpr int64_t cached_floats = 128 << 10;

void multiply_block(const PackedProduct& whole, int64_t first_row, int64_t rows, int64_t panel) {
  const int64_t column = panel * whole.width;
  const Finish finish = whole.finish.at(first_row, column);
  PanelProduct part{.a = whole.a,
                    .first_row = first_row,
                    .rows = rows,
                    .runs = whole.runs,
                    .run_length = whole.run_length,
                    .b = whole.panels + column * whole.depth(),
                    .b_stride = whole.width,
                    .columns = std::min(whole.width, whole.columns - column),
                    .c = {whole.c + first_row * whole.columns + column, whole.columns},
                    .fetches_result = whole.rows * whole.columns > cached_floats};
  part.a.data += column / whole.group_columns * whole.run_length;
  if (whole.depth() > max_plain_terms) {
    part.finish = finish;
    return multiply_panel(part);  // It cuts a long sum itself, at places that do not depend on the rows.
  }

  const int64_t units = whole.runs.empty() ? whole.run_length : std::ssize(whole.runs);
  const int64_t slice = divide_up(units, divide_up(whole.depth(), slice_depth(rows)));
  for (int64_t done = 0; done < units; done += slice) {
    const int64_t count = std::min(slice, units - done);
    if (whole.runs.empty()) part.run_length = count;
    if (!whole.runs.empty()) part.runs = whole.runs.subspan(done, count);
    part.continues = done > 0;
    part.finish = done + count == units ? finish : Finish{finish.bias};
    const int64_t floats = count * (whole.depth() / units) * whole.width;
    part.upcoming = {part.b + floats, static_cast<size_t>(floats)};
    multiply_panel(part);
    part.b += floats;
    if (whole.runs.empty()) part.a.data += count;
  }
}

// Threads share out the rows, which keeps each core on the part that it wrote in the kernel before. Only
// where the weights are large, or the rows few, do they share out the weights.
int64_t block_height(const PackedProduct& product, int64_t panels) {
  const int64_t threads = parallel_width();
  int64_t blocks = 1;
  const bool has_small_weights = product.depth() * product.columns <= 4 * cached_floats;
  if (product.rows > product.columns || (has_small_weights && product.rows >= 8 * rows_per_pass)) {
    // With shallow weights the output's traffic dominates, and short blocks write it nearly in order.
    blocks = round_up(
        divide_up(product.rows, std::clamp<int64_t>(product.depth() * product.columns / 256, 48, 192)),
        threads);
  } else if (panels % threads != 0 && panels < 6 * threads) {
    blocks = std::min(threads, divide_up(product.rows, 2 * rows_per_pass));
  }
  return round_up(divide_up(product.rows, blocks), blocks > threads ? rows_per_pass : 1);
}

}  // namespace

void multiply(const PackedProduct& product, const Epilogue& epilogue) {
  const int64_t panels = divide_up(product.columns, product.width), height = block_height(product, panels);

  const double item_ns = packed_product_ns(static_cast<double>(height), product.depth(), product.width);
  parallel_for(divide_up(product.rows, height) * panels, item_ns, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t row = item / panels * height, rows = std::min(height, product.rows - row),
                    column = item % panels * product.width;
      multiply_block(product, row, rows, item % panels);
      epilogue.activate({product.c + row * product.columns + column, product.columns}, rows,
                        std::min(product.width, product.columns - column));
    }
  });
}

double packed_product_ns(double rows, int64_t depth, int64_t columns) {
  const auto weights = static_cast<double>(depth * round_up(columns, vector_lanes()));
  return std::max(arithmetic_ns(2 * rows * weights, 0.9), memory_ns(4 * weights)) +
         traffic_ns(4 * rows * static_cast<double>(columns));
}

}  // namespace actorflow
