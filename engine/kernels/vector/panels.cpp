#include "engine/kernels/vector/panels.hpp"

#include <array>
#include <utility>

#include "engine/ops/long_sums.hpp"
#include "engine/tensor/shape.hpp"
#include "engine/tensor/transpose.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/vector/panels.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/kernels/vector/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

// With six rows, as many sums as leave room in the register file for a row of the panel.
constexpr int64_t max_vectors = lanes >= 16 ? 4 : 2;

constexpr int64_t cache_line = 64;

// One pass over the panel.
struct Pass {
  const float* a[rows_per_pass];
  float* c;
  const float* residual;
  const char* upcoming;
  int64_t upcoming_step;
};

template <int Height, int Vectors>
HWY_INLINE void start_sums(V (&sums)[Height][Vectors], const PanelProduct& product, const Pass& pass,
                           Part last) {
  const auto load = [&](const float* from, int v) HWY_ATTR {
    return v + 1 < Vectors ? hn::LoadU(d, from + v * lanes) : last.load(from + v * lanes);
  };
  if (product.continues) {
    HWY_UNROLL(8)
    for (int row = 0; row < Height; ++row) {
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) sums[row][v] = load(pass.c + row * product.c.stride, v);
    }
    return;
  }
  HWY_UNROLL(4)
  for (int v = 0; v < Vectors; ++v) {
    const V bias = product.finish.bias == nullptr ? hn::Zero(d) : load(product.finish.bias, v);
    HWY_UNROLL(8)
    for (int row = 0; row < Height; ++row) sums[row][v] = bias;
  }
}

// So that these lines are there by the time that the sums are.
template <int Height, int Vectors>
HWY_INLINE void fetch_rows(const float* rows, int64_t stride) {
  constexpr int64_t line = cache_line / sizeof(float);
  HWY_UNROLL(8)
  for (int row = 0; row < Height; ++row) {
    HWY_UNROLL(4)
    for (int64_t at = 0; at < Vectors * lanes; at += line) __builtin_prefetch(rows + row * stride + at);
  }
}

template <int Height, int Vectors, class Last>
HWY_INLINE void store_sums(V (&sums)[Height][Vectors], const PanelProduct& product, const Pass& pass,
                           Last last) {
  const V low = splat(product.finish.low), high = splat(product.finish.high);
  const int64_t c_stride = product.c.stride, residual_stride = product.finish.residual_stride;
  float* const c = pass.c;
  if (const float* residual = pass.residual) {
    HWY_UNROLL(8)
    for (int row = 0; row < Height; ++row) {
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) {
        const float* from = residual + row * residual_stride + v * lanes;
        sums[row][v] += v + 1 < Vectors ? hn::LoadU(d, from) : last.load(from);
      }
    }
  }
  HWY_UNROLL(8)
  for (int row = 0; row < Height; ++row) {
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) {
      float* to = c + row * c_stride + v * lanes;
      v + 1 < Vectors ? hn::StoreU(clamp(sums[row][v], low, high), d, to)
                      : last.store(clamp(sums[row][v], low, high), to);
    }
  }
}

template <int Height, int Vectors>
void multiply_pass(const PanelProduct& product, const Pass& pass) {
  const Part last{product.columns - (Vectors - 1) * lanes};
  V sums[Height][Vectors];
  start_sums(sums, product, pass, last);
  if (product.fetches_result) fetch_rows<Height, Vectors>(pass.c, product.c.stride);
  if (pass.residual != nullptr) fetch_rows<Height, Vectors>(pass.residual, product.finish.residual_stride);

  const float* b = product.b;
  const char* upcoming = pass.upcoming;
  const int64_t a_step = product.a_step, b_stride = product.b_stride, upcoming_step = pass.upcoming_step;
  const int64_t only_run[] = {0};
  for (const int64_t offset : product.runs.empty() ? std::span(only_run) : product.runs) {
    for (int64_t k = offset, end = offset + product.run_length * a_step; k < end;
         k += a_step, b += b_stride, upcoming += upcoming_step) {
      __builtin_prefetch(upcoming, 0, 2);
      if (Vectors > 2) __builtin_prefetch(upcoming + cache_line, 0, 2);
      V panel[Vectors];
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) panel[v] = hn::LoadU(d, b + v * lanes);
      HWY_UNROLL(8)
      for (int row = 0; row < Height; ++row) {
        const V x = splat(pass.a[row][k]);
        HWY_UNROLL(4)
        for (int v = 0; v < Vectors; ++v) sums[row][v] = hn::MulAdd(x, panel[v], sums[row][v]);
      }
    }
  }
  if (last.count == lanes) return store_sums(sums, product, pass, Whole{});
  store_sums(sums, product, pass, last);
}

template <size_t... Index>
constexpr auto passes_by_size(std::index_sequence<Index...> /*sizes*/) {
  return std::array{multiply_pass<Index % rows_per_pass + 1, Index / rows_per_pass + 1>...};
}

class RowWalk {
 public:
  RowWalk(const Rows& rows, int64_t first)
      : rows_(rows), place_(first), line_start_(rows.data), image_start_(rows.data) {
    if (first < rows.per_line) return;
    place_ = first % rows.per_line;
    line_ = first / rows.per_line % rows.lines_per_image;
    image_start_ += first / rows.per_line / rows.lines_per_image * rows.image_stride;
    line_start_ = image_start_ + line_ * rows.line_stride;
  }

  const float* next() {
    const float* row = line_start_ + place_ * rows_.stride;
    if (++place_ < rows_.per_line) return row;
    place_ = 0;
    line_start_ += rows_.line_stride;
    if (++line_ < rows_.lines_per_image) return row;
    line_ = 0;
    line_start_ = image_start_ += rows_.image_stride;
    return row;
  }

 private:
  Rows rows_;
  int64_t place_, line_ = 0;
  const float *line_start_, *image_start_;
};

// The cache lines that a pass fetches for each row of the panel.
int64_t fetched_lines(const PanelProduct& product) { return product.columns > 2 * lanes ? 2 : 1; }

// Matrices that were not packed ahead are walked down their columns, which the processor does not foresee.
// The first passes fetch the next panel, and the others what later passes read of a transposed A.
void fetch_columns(Pass& pass, const PanelProduct& product, int64_t index) {
  constexpr int64_t line = cache_line / sizeof(float);
  const int64_t column = index * fetched_lines(product) * line;
  const bool fetches_panel = product.upcoming_rows.data != nullptr && column < product.columns;
  pass.upcoming =
      reinterpret_cast<const char*>(fetches_panel ? product.upcoming_rows.data + column : pass.a[0] + line);
  pass.upcoming_step =
      (fetches_panel ? product.upcoming_rows.stride : product.a_step) * int64_t{sizeof(float)};
}

void multiply_rows(const PanelProduct& product) {
  static constexpr auto kernels = passes_by_size(std::make_index_sequence<rows_per_pass * max_vectors>());
  const int64_t passes = divide_up(product.rows, rows_per_pass),
                depth = std::max<int64_t>(product.depth(), 1);
  // The passes share out the fetching, at up to two cache lines for each row of the panel.
  Pass pass{.c = product.c.data,
            .residual = product.finish.residual,
            .upcoming =
                reinterpret_cast<const char*>(product.upcoming.empty() ? product.b : product.upcoming.data()),
            .upcoming_step = std::min(fetched_lines(product) * cache_line,
                                      divide_up(product.upcoming.size_bytes(), passes * depth))};
  RowWalk walk(product.a, product.first_row);
  // Even heights, since a pass of one or two rows cannot keep the multipliers busy.
  const int64_t tallest = divide_up(product.rows, passes),
                tall_passes = product.rows - passes * (tallest - 1);
  for (int64_t index = 0; index < passes; ++index) {
    const int64_t height = index < tall_passes ? tallest : tallest - 1;
    for (int64_t row = 0; row < height; ++row) pass.a[row] = walk.next();
    if (product.a_step != 1 || product.upcoming_rows.data != nullptr) fetch_columns(pass, product, index);
    kernels[(product.columns - 1) / lanes * rows_per_pass + height - 1](product, pass);
    pass.c += height * product.c.stride;
    if (pass.residual != nullptr) pass.residual += height * product.finish.residual_stride;
    pass.upcoming += depth * pass.upcoming_step;
  }
}

void finish_rows(Tile sums, int64_t rows, int64_t columns, const Finish& finish) {
  for (int64_t row = 0; row < rows; ++row, sums.data += sums.stride) {
    const float* residual = finish.at(row, 0).residual;
    for_each_vector(columns, [&](int64_t at, auto access) HWY_ATTR {
      V sum = access.load(sums.data + at);
      if (residual != nullptr) sum += access.load(residual + at);
      access.store(clamp(sum, splat(finish.low), splat(finish.high)), sums.data + at);
    });
  }
}

int64_t width_for(int64_t columns) {
  return round_up(divide_up(columns, divide_up(columns, max_vectors * lanes)), lanes);
}
int64_t widest() { return max_vectors * lanes; }

void copy_into_panel(float* panel, int64_t width, const float* from, int64_t stride, int64_t depth,
                     int64_t columns) {
  for (int64_t k = 0; k < depth; ++k) {
    for_each_vector(columns, [&](int64_t at, auto access) HWY_ATTR {
      hn::StoreU(access.load(from + k * stride + at), d, panel + k * width + at);
    });
  }
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {
namespace {

[[gnu::noinline]] void multiply_pairwise(const PanelProduct& product) {
  const bool cuts_runs = product.runs.size() > 1;
  const int64_t unit = cuts_runs ? product.run_length : 1;
  sum_pairwise({product.c.data, product.c.stride}, product.rows, product.columns, product.depth() / unit,
               std::max<int64_t>(stretch_terms / unit, 1),
               [&](int64_t first, int64_t end, Matrix<float> sums) {
                 PanelProduct part = product;
                 if (cuts_runs) {
                   part.runs = product.runs.subspan(first, end - first);
                 } else {
                   part.a.data += first * product.a_step;
                   part.run_length = end - first;
                 }
                 const int64_t floats = part.depth() * part.b_stride;
                 part.b += first * unit * part.b_stride;
                 part.upcoming = {part.b + floats, static_cast<size_t>(floats)};
                 part.c = {sums.data, sums.row_stride};
                 part.finish = {first == 0 ? product.finish.bias : nullptr};
                 part.continues = first == 0 && product.continues;
                 multiply_panel(part);
               });
  apply_finish(product.c, product.rows, product.columns, product.finish);
}

}  // namespace

HWY_EXPORT(multiply_rows);
HWY_EXPORT(finish_rows);
HWY_EXPORT(width_for);
HWY_EXPORT(widest);
HWY_EXPORT(copy_into_panel);

int64_t max_panel_width() { return HWY_DYNAMIC_DISPATCH(widest)(); }

int64_t panel_width(int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(width_for)(std::max<int64_t>(columns, 1));
}

void multiply_panel(const PanelProduct& product) {
  if (product.depth() > max_plain_terms) return multiply_pairwise(product);
  HWY_DYNAMIC_DISPATCH(multiply_rows)(product);
}

void apply_finish(Tile sums, int64_t rows, int64_t columns, const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(finish_rows)(sums, rows, columns, finish);
}

void pack_panel(float* panel, int64_t width, const float* from, int64_t depth_stride, int64_t column_stride,
                int64_t depth, int64_t columns) {
  if (column_stride == 1 || columns == 1)
    return HWY_DYNAMIC_DISPATCH(copy_into_panel)(panel, width, from, depth_stride, depth, columns);
  // What a product reads past the last column never reaches a result, but a denormal there would slow it
  // down.
  if (columns < width) std::fill_n(panel, depth * width, 0.F);
  transpose(panel, width, from, column_stride, columns, depth);
}

}  // namespace actorflow
#endif
