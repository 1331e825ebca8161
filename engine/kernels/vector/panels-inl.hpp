// The routine behind `multiply_panel`, for any arithmetic. It is included once for each instruction set.
#if defined(ACTORFLOW_PANELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ACTORFLOW_PANELS_INL
#undef ACTORFLOW_PANELS_INL
#else
#define ACTORFLOW_PANELS_INL
#endif

#include <array>
#include <utility>

#include "engine/kernels/vector/panels.hpp"
#include "engine/tensor/lanes-inl.hpp"
#include "engine/tensor/shape.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {

// With six rows, as many sums as leave room in the register file for a row of the panel.
inline constexpr int64_t max_vectors = lanes >= 16 ? 4 : 2;
inline constexpr int64_t cache_line = 64;

/// The arithmetic of float32. The others derive from it, and replace what differs.
struct FloatDot {
  /// The words of a row of A that meet one word of the panel.
  static constexpr int parts = 1;
  static constexpr bool has_integer_sums = false;

  /// Vector `v` of a row of the panel, which is `width` words long, as it meets one of those words.
  HWY_INLINE static V load(const float* row, int64_t /*width*/, int v, int /*part*/) {
    return hn::LoadU(d, row + v * lanes);
  }
  HWY_INLINE static V multiply_add(V x, V weights, V sum) { return hn::MulAdd(x, weights, sum); }
  HWY_INLINE static void store(V sum, float* result, int64_t at) { hn::StoreU(sum, d, result + at); }
};

/// Adds four products of bytes to each int32. All three vectors hold their words in the lanes of floats.
HWY_INLINE V dot_bytes(V unsigned_bytes, V signed_bytes, V sum) {
  return hn::BitCast(
      d, hn::SumOfMulQuadAccumulate(
             integers, hn::BitCast(hn::Repartition<uint8_t, decltype(d)>(), unsigned_bytes),
             hn::BitCast(hn::Repartition<int8_t, decltype(d)>(), signed_bytes), hn::BitCast(integers, sum)));
}

struct Int8Dot : FloatDot {
  static constexpr bool has_integer_sums = true;
  HWY_INLINE static V multiply_add(V x, V weights, V sum) { return dot_bytes(x, weights, sum); }
};

/// Adds word `k` of each row of A, times one row of the panel, to the sums.
template <class Dot, int Height, int Vectors>
HWY_INLINE void accumulate(V (&sums)[Height][Vectors], const float* const* a, int64_t k, const float* b,
                           int64_t width) {
  HWY_UNROLL(8)
  for (int part = 0; part < Dot::parts; ++part) {
    V panel[Vectors];
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) panel[v] = Dot::load(b, width, v, part);
    HWY_UNROLL(8)
    for (int row = 0; row < Height; ++row) {
      float word = 0;
      hwy::CopyBytes<sizeof(word)>(a[row] + k + part, &word);
      const V x = splat(word);
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) sums[row][v] = Dot::multiply_add(x, panel[v], sums[row][v]);
    }
  }
}

/// Cuts rows into passes of even heights, since one of a row or two cannot keep the multipliers busy.
struct PassHeights {
  explicit PassHeights(int64_t rows)
      : count(divide_up(rows, rows_per_pass)),
        tallest(divide_up(rows, count)),
        tall(rows - count * (tallest - 1)) {}
  int64_t operator[](int64_t index) const { return index < tall ? tallest : tallest - 1; }

  int64_t count, tallest, tall;
};

/// `Kernel::run<Height, Vectors>`, for a pass of so many rows and columns.
template <class Kernel>
HWY_INLINE auto kernel_for(int64_t height, int64_t columns) {
  static constexpr auto kernels = []<size_t... Index>(std::index_sequence<Index...>) {
    return std::array{Kernel::template run<Index % rows_per_pass + 1, Index / rows_per_pass + 1>...};
  }(std::make_index_sequence<rows_per_pass * max_vectors>());
  return kernels[(columns - 1) / lanes * rows_per_pass + height - 1];
}

// One pass over the panel.
struct Pass {
  const float* a[rows_per_pass];
  float* c;
  const float* residual;
  const char* upcoming;
  int64_t upcoming_step;
};

template <int Height, int Vectors>
HWY_INLINE void start_sums(V (&sums)[Height][Vectors], const PanelMatmul& matmul, const Pass& pass,
                           Part last) {
  const auto load = [&](const float* from, int v) HWY_ATTR {
    return v + 1 < Vectors ? hn::LoadU(d, from + v * lanes) : last.load(from + v * lanes);
  };
  if (matmul.continues) {
    HWY_UNROLL(8)
    for (int row = 0; row < Height; ++row) {
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) sums[row][v] = load(pass.c + row * matmul.c.stride, v);
    }
    return;
  }
  HWY_UNROLL(4)
  for (int v = 0; v < Vectors; ++v) {
    const V bias = matmul.finish.bias == nullptr ? hn::Zero(d) : load(matmul.finish.bias, v);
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

template <class Dot, int Height, int Vectors, class Last>
HWY_INLINE void store_sums(V (&sums)[Height][Vectors], const PanelMatmul& matmul, const Pass& pass,
                           Last last) {
  const V low = splat(matmul.finish.low), high = splat(matmul.finish.high);
  const int64_t c_stride = matmul.c.stride, residual_stride = matmul.finish.residual_stride;
  float* const c = pass.c;
  if (const float* residual = Dot::has_integer_sums ? nullptr : pass.residual) {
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
      const V sum = Dot::has_integer_sums ? sums[row][v] : clamp(sums[row][v], low, high);
      if (v + 1 < Vectors) {
        hn::StoreU(sum, d, to);
      } else {
        last.store(sum, to);
      }
    }
  }
}

template <class Dot, int Height, int Vectors>
HWY_INLINE void multiply_pass(const PanelMatmul& matmul, const Pass& pass) {
  const Part last{matmul.columns - (Vectors - 1) * lanes};
  V sums[Height][Vectors];
  start_sums(sums, matmul, pass, last);
  if (matmul.fetches_result) fetch_rows<Height, Vectors>(pass.c, matmul.c.stride);
  if (pass.residual != nullptr) fetch_rows<Height, Vectors>(pass.residual, matmul.finish.residual_stride);

  const float* b = matmul.b;
  const char* upcoming = pass.upcoming;
  const int64_t a_step = matmul.a_step, b_stride = matmul.b_stride, upcoming_step = pass.upcoming_step;
  const int64_t only_run[] = {0};
  for (const int64_t offset : matmul.runs.empty() ? std::span(only_run) : matmul.runs) {
    for (int64_t k = offset, end = offset + matmul.run_length * a_step; k < end;
         k += a_step, b += b_stride, upcoming += upcoming_step) {
      __builtin_prefetch(upcoming, 0, 2);
      if (Vectors > 2) __builtin_prefetch(upcoming + cache_line, 0, 2);
      accumulate<Dot>(sums, pass.a, k, b, b_stride);
    }
  }
  if (last.count == lanes) return store_sums<Dot>(sums, matmul, pass, Whole{});
  store_sums<Dot>(sums, matmul, pass, last);
}

template <class Dot>
struct PanelPass {
  template <int Height, int Vectors>
  static void run(const PanelMatmul& matmul, const Pass& pass) {
    multiply_pass<Dot, Height, Vectors>(matmul, pass);
  }
};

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

  /// Locates the next rows.
  HWY_INLINE void take(const float* (&rows)[rows_per_pass], int64_t count) {
    if (place_ + rows_per_pass >= rows_.per_line) {
      for (int64_t row = 0; row < count; ++row) rows[row] = next();
      return;
    }
    HWY_UNROLL(8)
    for (int64_t row = 0; row < rows_per_pass; ++row) rows[row] = line_start_ + (place_ + row) * rows_.stride;
    place_ += count;
  }

 private:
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

  Rows rows_;
  int64_t place_, line_ = 0;
  const float *line_start_, *image_start_;
};

// The cache lines that a pass fetches for each row of the panel.
inline int64_t fetched_lines(const PanelMatmul& matmul) { return matmul.columns > 2 * lanes ? 2 : 1; }

// Matrices that were not packed ahead are walked down their columns, which the processor does not foresee.
// The first passes fetch the next panel, and the others what later passes read of a transposed A.
inline void fetch_columns(Pass& pass, const PanelMatmul& matmul, int64_t index) {
  constexpr int64_t line = cache_line / sizeof(float);
  const int64_t column = index * fetched_lines(matmul) * line;
  const bool fetches_panel = matmul.upcoming_rows.data != nullptr && column < matmul.columns;
  pass.upcoming =
      reinterpret_cast<const char*>(fetches_panel ? matmul.upcoming_rows.data + column : pass.a[0] + line);
  pass.upcoming_step = (fetches_panel ? matmul.upcoming_rows.stride : matmul.a_step) * int64_t{sizeof(float)};
}

template <class Dot>
void multiply_rows(const PanelMatmul& matmul) {
  const PassHeights heights(matmul.rows);
  const int64_t passes = heights.count, depth = std::max<int64_t>(matmul.depth(), 1);
  // The passes share out the fetching, at up to two cache lines for each row of the panel.
  Pass pass{
      .c = matmul.c.data,
      .residual = matmul.finish.residual,
      .upcoming = reinterpret_cast<const char*>(matmul.upcoming.empty() ? matmul.b : matmul.upcoming.data()),
      .upcoming_step = std::min(fetched_lines(matmul) * cache_line,
                                divide_up(matmul.upcoming.size_bytes(), passes * depth))};
  RowWalk walk(matmul.a, matmul.first_row);
  for (int64_t index = 0; index < passes; ++index) {
    const int64_t height = heights[index];
    walk.take(pass.a, height);
    if (matmul.a_step != Dot::parts || matmul.upcoming_rows.data != nullptr)
      fetch_columns(pass, matmul, index);
    kernel_for<PanelPass<Dot>>(height, matmul.columns)(matmul, pass);
    pass.c += height * matmul.c.stride;
    if (pass.residual != nullptr) pass.residual += height * matmul.finish.residual_stride;
    pass.upcoming += depth * pass.upcoming_step;
  }
}

}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
