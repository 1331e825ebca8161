#include "engine/kernels/cpu/partial_sums.hpp"

#include <algorithm>
#include <bit>

#include "engine/kernels/cost.hpp"
#include "engine/kernels/scratch.hpp"

#include "engine/ops/long_sums.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

constexpr int64_t wanted_items = 32, strip = 4096;
// Keeping and adding up the partial sums may cost this share of the work.
constexpr double max_overhead = 0.04, least_part_ns = 20'000;

}  // namespace

void fill_rows(Tile sums, int64_t rows, int64_t columns, const float* first) {
  if (first == nullptr && sums.stride == columns) return void(std::fill_n(sums.data, rows * columns, 0.F));
  for (int64_t row = 0; row < rows; ++row, sums.data += sums.stride) {
    if (first == nullptr) {
      std::fill_n(sums.data, columns, 0.F);
    } else {
      std::copy_n(first, columns, sums.data);
    }
  }
}

void sum_in_parts(std::span<float> result, int64_t terms, int64_t chunk, int64_t blocks, double work_ns,
                  const std::function<void(const SumPart&)>& add) {
  const int64_t size = std::ssize(result);
  const double part_ns = std::max(traffic_ns(8.0 * static_cast<double>(size)) / max_overhead, least_part_ns);
  const auto affordable = static_cast<uint64_t>(std::max(work_ns / part_ns, 1.0));
  const auto parts = static_cast<int64_t>(
      std::bit_floor(std::min<uint64_t>(affordable, std::min(terms, divide_up(wanted_items, blocks)))));
  if (const int64_t stretch = parts * stretch_terms * chunk; terms > stretch) {
    return sum_pairwise(
        {result.data(), size}, 1, size, terms, stretch, [&](int64_t first, int64_t end, Matrix<float> sums) {
          sum_in_parts({sums.data, result.size()}, end - first, chunk, blocks,
                       work_ns * static_cast<double>(end - first) / static_cast<double>(terms),
                       [&](const SumPart& part) {
                         add({first + part.first, first + part.end, part.block, part.sums});
                       });
        });
  }
  const Scratch partial((parts - 1) * size);
  parallel_for(parts * blocks, work_ns / static_cast<double>(parts * blocks),
               [&](int64_t begin, int64_t end) {
                 for (int64_t item = begin; item < end; ++item) {
                   const int64_t part = item / blocks;
                   add({part * terms / parts, (part + 1) * terms / parts, item % blocks,
                        part == 0 ? result.data() : partial.data() + (part - 1) * size});
                 }
               });
  if (parts == 1) return;
  static const TileFunction sum = tile_function("Add");
  parallel_for(
      divide_up(size, strip), traffic_ns(4.0 * static_cast<double>(strip * parts)),
      [&](int64_t begin, int64_t end) {
        for (int64_t at = begin * strip; at < end * strip; at += strip) {
          const Tile total{result.data() + at, 0};
          for (int64_t part = 0; part + 1 < parts; ++part)
            sum({total, total, {partial.data() + part * size + at, 0}, 1, std::min(strip, size - at), 0, 0});
        }
      });
}

}  // namespace actorflow
