#include "engine/kernels/vector/links.hpp"

#include <array>
#include <utility>

#include "engine/tensor/shape.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/vector/links.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/tensor/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

using Cursor = Fetches::Cursor;

constexpr int64_t max_vectors = lanes >= 16 ? 4 : 2;

// A block of sums in registers, whose last vector may be a part of one.
template <int Height, int Vectors>
struct Block {
  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) {
    HWY_UNROLL(8)
    for (int row = 0; row < Height; ++row) {
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) visit(sums[row][v], row, v);
    }
  }

  template <class Last>
  static HWY_INLINE V load(const float* row, int v, Last last) {
    return v + 1 < Vectors ? hn::LoadU(d, row + v * lanes) : last.load(row + v * lanes);
  }

  /// Adds `factor(row)` times `line` to each row.
  template <class Factor, class Last>
  HWY_INLINE void add(const Factor& factor, const float* line, Last last) {
    V terms[Vectors];
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) terms[v] = load(line, v, last);
    for_each([&](V& sum, int row, int v) HWY_ATTR { sum = hn::MulAdd(splat(factor(row)), terms[v], sum); });
  }

  template <class Row, class Last>
  HWY_INLINE void store(const Row& place, Last last, bool adds) {
    if (adds) for_each([&](V& sum, int row, int v) HWY_ATTR { sum += load(place(row), v, last); });
    for_each([&](V sum, int row, int v) HWY_ATTR {
      if (v + 1 < Vectors) {
        hn::StoreU(sum, d, place(row) + v * lanes);
      } else {
        last.store(sum, place(row) + v * lanes);
      }
    });
  }

  V sums[Height][Vectors];
};

template <int Height, int Vectors>
struct MatmulPass {
  static void run(const LinkMatmul& matmul, int64_t first, Cursor& upcoming) {
    const Link* links = matmul.links.data() + first;
    const Part last{matmul.columns - (Vectors - 1) * lanes};
    const auto target = [base = matmul.target, links](int row) { return base + links[row].target; };
    Block<Height, Vectors> block;
    block.for_each([&](V& sum, int row, int v) HWY_ATTR {
      sum = hn::Zero(d);
      __builtin_prefetch(target(row) + v * lanes);
    });
    const float* sources[Height];
    HWY_UNROLL(8)
    for (int row = 0; row < Height; ++row) sources[row] = matmul.source + links[row].source;
    const float* line = matmul.panel;
    Cursor cursor = upcoming;
    for (int64_t k = 0, depth = matmul.depth, width = matmul.width; k < depth; ++k, line += width) {
      cursor.tick();
      block.add([&](int row) { return sources[row][k]; }, line, Whole{});
    }
    upcoming = cursor;
    if (last.count == lanes) return block.store(target, Whole{}, matmul.adds);
    block.store(target, last, matmul.adds);
  }
};

template <int Height, int Vectors>
struct CorrelationPass {
  static void run(const LinkCorrelation& correlation, int64_t first, Cursor& upcoming) {
    const Part last{correlation.columns - (Vectors - 1) * lanes};
    if (last.count == lanes) {
      correlate(correlation, first, upcoming, Whole{});
    } else {
      correlate(correlation, first, upcoming, last);
    }
  }

  template <class Last>
  static HWY_INLINE void correlate(const LinkCorrelation& correlation, int64_t first, Cursor& upcoming,
                                   Last last) {
    const auto place = [sums = correlation.sums, first](int row) {
      return sums.data + (first + row) * sums.stride;
    };
    Block<Height, Vectors> block;
    block.for_each([&](V& sum, int row, int v) HWY_ATTR {
      sum = hn::Zero(d);
      __builtin_prefetch(place(row) + v * lanes);
    });
    const float *source = correlation.source + first, *target = correlation.target;
    Cursor cursor = upcoming;
    for (const Link link : correlation.links) {
      cursor.tick();
      block.add([&](int row) { return source[link.source + row]; }, target + link.target, last);
    }
    upcoming = cursor;
    block.store(place, last, correlation.adds);
  }
};

// Passes of even heights, since one of a row or two cannot keep the multipliers busy.
template <template <int, int> class Pass, class Job>
void run_passes(const Job& job, int64_t rows, Cursor& upcoming) {
  static constexpr auto kernels = []<size_t... Index>(std::index_sequence<Index...>) {
    return std::array{&Pass<Index % rows_per_pass + 1, Index / rows_per_pass + 1>::run...};
  }(std::make_index_sequence<rows_per_pass * max_vectors>());
  if (rows == 0) return;
  const int64_t passes = divide_up(rows, rows_per_pass), tallest = divide_up(rows, passes);
  const int64_t tall_passes = rows - passes * (tallest - 1);
  for (int64_t pass = 0, first = 0; pass < passes; ++pass) {
    const int64_t height = pass < tall_passes ? tallest : tallest - 1;
    kernels[(job.columns - 1) / lanes * rows_per_pass + height - 1](job, first, upcoming);
    first += height;
  }
}

void run_matmul(const LinkMatmul& matmul, Cursor& upcoming) {
  run_passes<MatmulPass>(matmul, std::ssize(matmul.links), upcoming);
}

void run_correlation(const LinkCorrelation& correlation, Cursor& upcoming) {
  run_passes<CorrelationPass>(correlation, correlation.rows, upcoming);
}

// Calls `body(links, channel, access)` for each vector of a few links at a time.
template <class Body>
HWY_INLINE void for_each_run(Links links, int64_t channels, Cursor& upcoming, const Body& body) {
  constexpr size_t run = links_per_tick;
  Cursor cursor = upcoming;
  const auto visit = [&](auto some) HWY_ATTR {
    for_each_vector(channels, [&](int64_t at, auto access) HWY_ATTR {
      cursor.tick();
      body(some, at, access);
    });
  };
  for (; links.size() >= run; links = links.subspan(run)) visit(links.first<run>());
  if (!links.empty()) visit(links);
  upcoming = cursor;
}

void scale_channels(Links links, const float* source, const float* weights, float* target, int64_t channels,
                    Cursor& upcoming) {
  for_each_run(links, channels, upcoming, [=](auto some, int64_t at, auto access) HWY_ATTR {
    const V weight = access.load(weights + at);
    HWY_UNROLL(4)
    for (const Link link : some) {
      float* sum = target + link.target + at;
      access.store(hn::MulAdd(access.load(source + link.source + at), weight, access.load(sum)), sum);
    }
  });
}

void sum_channel_products(Links links, const float* source, const float* target, float* sums,
                          int64_t channels, Cursor& upcoming) {
  for_each_run(links, channels, upcoming, [=](auto some, int64_t at, auto access) HWY_ATTR {
    V sum = hn::Zero(d);
    HWY_UNROLL(4)
    for (const Link link : some)
      sum = hn::MulAdd(access.load(source + link.source + at), access.load(target + link.target + at), sum);
    access.store(access.load(sums + at) + sum, sums + at);
  });
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {

HWY_EXPORT(run_matmul);
HWY_EXPORT(run_correlation);
HWY_EXPORT(scale_channels);
HWY_EXPORT(sum_channel_products);

void multiply_links(const LinkMatmul& matmul, Fetches::Cursor& upcoming) {
  HWY_DYNAMIC_DISPATCH(run_matmul)(matmul, upcoming);
}

void correlate_links(const LinkCorrelation& correlation, Fetches::Cursor& upcoming) {
  HWY_DYNAMIC_DISPATCH(run_correlation)(correlation, upcoming);
}

void multiply_channels(Links links, const float* source, const float* weights, float* target,
                       int64_t channels, Fetches::Cursor& upcoming) {
  HWY_DYNAMIC_DISPATCH(scale_channels)(links, source, weights, target, channels, upcoming);
}

void correlate_channels(Links links, const float* source, const float* target, float* sums, int64_t channels,
                        Fetches::Cursor& upcoming) {
  HWY_DYNAMIC_DISPATCH(sum_channel_products)(links, source, target, sums, channels, upcoming);
}

}  // namespace actorflow
#endif
