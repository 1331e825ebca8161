#include "engine/ops/draws.hpp"

#include <algorithm>

#include "engine/mesh/rank.hpp"
#include "engine/mesh/shards.hpp"
#include "engine/ops/placing.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

using Share = DrawPlaces::Share;

// Takes a run from the part to the whole, and ends it where the two diverge.
DrawRun widen(const Share& share, DrawRun run) {
  const int64_t within = run.index % share.own;
  return {run.first, std::min(run.length, share.own - within),
          run.index / share.own * share.period + share.offset + within};
}

int64_t count_from(const Shape& shape, size_t axis) { return count_of(std::span(shape).subspan(axis)); }

// Also gives `shape` the size that the axis has before it is split.
Share rank_share(const Call& call, Shape& shape, Group group, const std::string& prefix) {
  const Rank* rank = call.run_context().rank;
  const Sharding split = split_in(call.attributes(), prefix);
  if (rank == nullptr || split.kind != Sharding::split) return {};
  const size_t axis = resolve_axis(split.axis, shape.size());
  const int ranks = rank->layout.size(group);
  shape[axis] *= ranks;
  const int64_t own = run_length(split, shape[axis]) / ranks * count_from(shape, axis + 1);
  return {own, own * ranks, own * rank->place(group)};
}

Share batch_share(const Call& call, const Shape& shape) {
  const Samples& samples = call.run_context().samples;
  if (samples.total == 0 || shape.empty() || call.attributes().integer("batch_axis", 0) < 0) return {};
  const int64_t own =
      count_from(shape, resolve_axis(call.attributes().integer("batch_axis", 0), shape.size()));
  // Where the samples differ in size, rounding up still keeps the ranks' numbers apart.
  const int64_t per_sample = divide_up(own, std::max<int64_t>(samples.count, 1));
  return {own, per_sample * samples.total, per_sample * samples.first};
}

template <class Draws, class Body>
void for_each_run(const Draws& draws, int64_t count, double element_ns, const Body& body) {
  parallel_for(count, element_ns, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const auto run = draws.run_from(begin, end);
      body(run);
      begin += run.length;
    }
  });
}

}  // namespace

DrawPlaces::DrawPlaces(const Call& call, Shape shape)
    : of_tensor_(rank_share(call, shape, Group::tensor, "")),
      of_context_(rank_share(call, shape, Group::context, "context_")),
      of_batch_(batch_share(call, shape)) {}

DrawRun DrawPlaces::run_from(int64_t begin, int64_t end) const {
  return widen(of_batch_, widen(of_context_, widen(of_tensor_, {begin, end - begin, begin})));
}

void for_each_draw_run(const Call& call, const Shape& shape, double element_ns,
                       const std::function<void(DrawRun)>& body) {
  for_each_run(DrawPlaces(call, shape), count_of(shape), element_ns, body);
}

MaskDraws::MaskDraws(const Call& call, const Shape& shape, double ratio)
    : places_(call, shape), stream_(call.random()), threshold_(static_cast<uint32_t>(ratio * 0x1p32)) {}

MaskRun MaskDraws::run_from(int64_t begin, int64_t end) const {
  // Each block of the whole takes its counter and its key from one 64-bit draw.
  constexpr int64_t block = 4096;
  const auto [first, length, index] = places_.run_from(begin, end);
  const uint64_t bits = stream_.bits(index / block);
  return {first, std::min(length, block - index % block),
          static_cast<uint32_t>(bits + index % block * MaskRun::stride), static_cast<uint32_t>(bits >> 32),
          threshold_};
}

void for_each_mask_run(const Call& call, double ratio, double element_ns,
                       const std::function<void(MaskRun)>& body) {
  for_each_run(MaskDraws(call, call.input(0).shape(), ratio), call.input(0).count(), element_ns, body);
}

}  // namespace actorflow
