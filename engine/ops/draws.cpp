#include "engine/ops/draws.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/threads/parallel.hpp"
#include "engine/train/rank.hpp"

namespace actorflow {
namespace {

// A part that holds `own` consecutive elements out of each `period` of the whole, from `offset` on.
struct Share {
  int64_t own = INT64_MAX, period = 0, offset = 0;

  // Takes a run from the part to the whole, and ends it where the two diverge.
  DrawRun widen(DrawRun run) const {
    const int64_t within = run.index % own;
    return {run.first, std::min(run.length, own - within), run.index / own * period + offset + within};
  }
};

int64_t count_from(const Shape& shape, size_t axis) { return count_of(std::span(shape).subspan(axis)); }

// Also gives `shape` the size that the axis has before it is split.
Share tensor_share(const Call& call, Shape& shape) {
  const Rank* rank = call.moment().rank;
  if (rank == nullptr || !call.attributes().has("split_axis")) return {};
  const size_t axis = resolve_axis(call.attributes().integer("split_axis"), shape.size());
  const int64_t runs = call.attributes().integer("split_runs", 1);
  check(runs > 0 && shape[axis] % runs == 0, "axis {} is not {} equal runs", axis, runs);
  const int64_t own = count_from(shape, axis) / runs;
  shape[axis] *= rank->layout.tensor;
  return {own, own * rank->layout.tensor, own * rank->coordinates.tensor};
}

Share batch_share(const Call& call, const Shape& shape) {
  const Samples& samples = call.moment().samples;
  if (samples.total == 0 || shape.empty() || call.attributes().integer("batch_axis", 0) < 0) return {};
  const int64_t own =
      count_from(shape, resolve_axis(call.attributes().integer("batch_axis", 0), shape.size()));
  // Where the samples differ in size, rounding up still keeps the ranks' numbers apart.
  const int64_t per_sample = divide_up(own, std::max<int64_t>(samples.count, 1));
  return {own, per_sample * samples.total, per_sample * samples.first};
}

}  // namespace

void for_each_draw_run(const Call& call, const Shape& shape, double element_ns,
                       const std::function<void(DrawRun)>& body) {
  Shape unsplit = shape;
  const Share of_tensor = tensor_share(call, unsplit), of_batch = batch_share(call, unsplit);
  parallel_for(count_of(shape), element_ns, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const DrawRun run = of_batch.widen(of_tensor.widen({begin, end - begin, begin}));
      body(run);
      begin += run.length;
    }
  });
}

void for_each_mask_run(const Call& call, double ratio, double element_ns,
                       const std::function<void(MaskRun)>& body) {
  // Each block of the whole takes its counter and its key from one 64-bit draw.
  constexpr int64_t block = 4096;
  const RandomStream stream = call.random();
  const auto threshold = static_cast<uint32_t>(ratio * 0x1p32);
  for_each_draw_run(call, call.input(0).shape(), element_ns, [&](DrawRun run) {
    for (int64_t done = 0; done < run.length;) {
      const int64_t index = run.index + done, length = std::min(run.length - done, block - index % block);
      const uint64_t bits = stream.bits(index / block);
      body({run.first + done, length, static_cast<uint32_t>(bits + index % block * MaskRun::stride),
            static_cast<uint32_t>(bits >> 32), threshold});
      done += length;
    }
  });
}

}  // namespace actorflow
