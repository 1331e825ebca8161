#include "engine/kernels/vector/panels.hpp"

#include "engine/ops/long_sums.hpp"
#include "engine/tensor/shape.hpp"
#include "engine/tensor/transpose.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/vector/panels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/kernels/vector/panels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

void multiply_floats(const PanelMatmul& matmul) { multiply_rows<FloatDot>(matmul); }

void finish_rows(Tile sums, int64_t rows, int64_t columns, const RegisterEpilogue& finish) {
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

[[gnu::noinline]] void multiply_pairwise(const PanelMatmul& matmul) {
  const bool cuts_runs = matmul.runs.size() > 1;
  const int64_t unit = cuts_runs ? matmul.run_length : 1;
  sum_pairwise({matmul.c.data, matmul.c.stride}, matmul.rows, matmul.columns, matmul.depth() / unit,
               std::max<int64_t>(stretch_terms / unit, 1),
               [&](int64_t first, int64_t end, Matrix<float> sums) {
                 PanelMatmul part = matmul;
                 if (cuts_runs) {
                   part.runs = matmul.runs.subspan(first, end - first);
                 } else {
                   part.a.data += first * matmul.a_step;
                   part.run_length = end - first;
                 }
                 const int64_t floats = part.depth() * part.b_stride;
                 part.b += first * unit * part.b_stride;
                 part.upcoming = {part.b + floats, static_cast<size_t>(floats)};
                 part.c = {sums.data, sums.row_stride};
                 part.finish = {first == 0 ? matmul.finish.bias : nullptr};
                 part.continues = first == 0 && matmul.continues;
                 multiply_panel(part);
               });
  apply_finish(matmul.c, matmul.rows, matmul.columns, matmul.finish);
}

}  // namespace

HWY_EXPORT(multiply_floats);
HWY_EXPORT(finish_rows);
HWY_EXPORT(width_for);
HWY_EXPORT(widest);
HWY_EXPORT(copy_into_panel);

bool PanelMatmul::is_summed_pairwise() const {
  return depth() > max_plain_terms && arithmetic != Arithmetic::int8;
}

int64_t max_panel_width() { return HWY_DYNAMIC_DISPATCH(widest)(); }

int64_t panel_width(int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(width_for)(std::max<int64_t>(columns, 1));
}

void multiply_panel(const PanelMatmul& matmul) {
  if (matmul.is_summed_pairwise()) return multiply_pairwise(matmul);
  if (matmul.arithmetic != Arithmetic::float32) return detail::multiply_narrow_panel(matmul);
  HWY_DYNAMIC_DISPATCH(multiply_floats)(matmul);
}

void apply_finish(Tile sums, int64_t rows, int64_t columns, const RegisterEpilogue& finish) {
  HWY_DYNAMIC_DISPATCH(finish_rows)(sums, rows, columns, finish);
}

void pack_panel(float* panel, int64_t width, const float* from, int64_t depth_stride, int64_t column_stride,
                int64_t depth, int64_t columns) {
  if (column_stride == 1 || columns == 1)
    return HWY_DYNAMIC_DISPATCH(copy_into_panel)(panel, width, from, depth_stride, depth, columns);
  // What a matmul reads past the last column never reaches a result, but a denormal there would slow it
  // down.
  if (columns < width) std::fill_n(panel, depth * width, 0.F);
  transpose(panel, width, from, column_stride, columns, depth);
}

}  // namespace actorflow
#endif
