// The largest or smallest float along any axes. A compiler cannot vectorise these, since NaN must win.
#include <limits>

#include "engine/kernels/kernel.hpp"
#include "engine/kernels/vector/tiles.hpp"
#include "engine/ops/reduction.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

struct Extremum {
  TileFunction along_rows, of_pairs;
  float identity;
};

Extremum extremum_of(const Node& node) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  return node.op == "ReduceMin" ? Extremum{tile_function("ReduceMin"), tile_function("Min"), infinity}
                                : Extremum{tile_function("ReduceMax"), tile_function("Max"), -infinity};
}

std::vector<bool> axes_of(const Site& site) {
  if (site.node().op != "GlobalMaxPool") return reduced_axes(site);
  std::vector<bool> spatial(site.rank(0), true);
  spatial[0] = spatial[1] = false;
  return spatial;
}

void reduce_rows(const Extremum& extremum, float* to, float* from, AxisSplit split) {
  parallel_for(split.outer, 4 + traffic_ns(4.0 * static_cast<double>(split.size)),
               [&](int64_t begin, int64_t end) {
                 extremum.along_rows({{to + begin, 1},
                                      {from + begin * split.size, split.size},
                                      {},
                                      end - begin,
                                      split.size,
                                      extremum.identity,
                                      1});
               });
}

// A strip of results stays in place, with a stride of 0, while the rows pass over it.
void reduce_columns(const Extremum& extremum, float* to, float* from, AxisSplit split) {
  constexpr int64_t strip_width = 1024;
  const int64_t strips = divide_up(split.inner, strip_width);
  const double strip_ns =
      traffic_ns(4.0 * static_cast<double>(split.size * std::min(strip_width, split.inner)));
  parallel_for(split.outer * strips, strip_ns, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t outer = item / strips, left = item % strips * strip_width,
                    width = std::min(strip_width, split.inner - left);
      const Tile results{to + outer * split.inner + left, 0};
      std::fill_n(results.data, width, extremum.identity);
      extremum.of_pairs({results,
                         results,
                         {from + outer * split.size * split.inner + left, split.inner},
                         split.size,
                         width});
    }
  });
}

Launch bind_extrema(const Site& site) {
  if (product(site.dims(0)) == 0) return {};
  return [extremum = extremum_of(site.node()), axes = axes_of(site)](const Call& call) {
    const auto [input, split] = reduced_lines(call.input(0), axes);
    (split.inner == 1 ? reduce_rows : reduce_columns)(extremum, call.output().data<float>(),
                                                      input.data<float>(), split);
  };
}

void offer_extrema(Query& query) {
  const Site& site = query.site;
  if (query.require_float32() &&
      query.require(!site.has_input(1) || site.input(1).is_constant(), "its axes are not constant"))
    query.offer(query.in_float32(traffic_ns(port_bytes(site)), binds_with(bind_extrema)));
}

const KernelRegistration registration{{.name = "reduce.extrema",
                                       .ops = {"ReduceMax", "ReduceMin", "GlobalMaxPool"},
                                       .target = Target::cpu,
                                       .offer = offer_extrema}};

}  // namespace
}  // namespace actorflow
