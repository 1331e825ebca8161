#include "engine/mesh/shards.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/strided.hpp"

namespace actorflow {
namespace {

// The bit of `Sharding::runs` which says that the others hold the length of a run.
constexpr int64_t by_length = 1 << 15;

// A part is `rows` stretches of `length` elements, which lie `count` lengths apart in the whole.
struct Stretches {
  Stretches(const Tensor& whole, Sharding sharding, int count) {
    const AxisSplit axes = split_at(whole.shape(), resolve_axis(sharding.axis, whole.rank()));
    const int64_t run = run_length(sharding, axes.size);
    check(whole.layout().is_default() && run > 0 && axes.size % run == 0 && run % count == 0,
          "{} cannot be {} between {} ranks", whole, sharding, count);
    rows = axes.outer * (axes.size / run);
    length = run / count * axes.inner;
  }
  int64_t rows, length;
};

Tensor sum_of(std::span<const Tensor> parts) {
  const Tensor sum = Tensor::zeros(DType::float64, parts[0].shape());
  for (const Tensor& part : parts) {
    const Tensor wide = cast(part, DType::float64);
    std::ranges::transform(sum.values<double>(), wide.values<double>(), sum.data<double>(), std::plus{});
  }
  return cast(sum, parts[0].dtype());
}

}  // namespace

std::optional<Sharding> split_into_runs(size_t axis, Dim size, int64_t length) {
  const int64_t runs = size.size() / length;
  const bool is_counted = size.is_fixed() && runs < by_length;
  if (axis > UINT8_MAX || (!is_counted && length >= by_length)) return std::nullopt;
  return Sharding{Sharding::split, static_cast<uint8_t>(axis),
                  static_cast<uint16_t>(is_counted ? runs : by_length + length)};
}

int64_t run_length(Sharding split, int64_t size) {
  if (split.runs >= by_length) return split.runs - by_length;
  check(split.runs > 0 && size % split.runs == 0, "a size of {} is not {} equal runs", size, split.runs);
  return size / split.runs;
}

std::string format_as(Sharding sharding) {
  if (sharding.kind == Sharding::replicated) return "replicated";
  if (sharding.kind == Sharding::fanned_out) return "fanned out";
  if (sharding.kind == Sharding::partial) return "partial sum";
  if (sharding.runs >= by_length)
    return fmt::format("split on axis {} in runs of {}", sharding.axis, sharding.runs - by_length);
  return sharding.runs == 1 ? fmt::format("split on axis {}", sharding.axis)
                            : fmt::format("split on axis {} in {} runs", sharding.axis, sharding.runs);
}

void copy_shard(const Tensor& part, const Tensor& whole, Sharding sharding, int index, int count) {
  const auto [rows, length] = Stretches(whole, sharding, count);
  const int64_t size = size_of(whole.dtype());
  copy_strided(part.bytes(), {length, 1}, whole.bytes() + index * length * size, {length * count, 1},
               {rows, length}, size);
}

void paste_shard(const Tensor& whole, const Tensor& part, Sharding sharding, int index, int count) {
  const auto [rows, length] = Stretches(whole, sharding, count);
  const int64_t size = size_of(whole.dtype());
  copy_strided(whole.bytes() + index * length * size, {length * count, 1}, part.bytes(), {length, 1},
               {rows, length}, size);
}

Tensor shard_of(const Tensor& whole, Sharding sharding, int index, int count) {
  if (sharding.kind == Sharding::partial && index != 0) return Tensor::zeros(whole.dtype(), whole.shape());
  if (sharding.kind != Sharding::split) return whole;
  Shape shape = whole.shape();
  shape[resolve_axis(sharding.axis, shape.size())] /= count;
  const Tensor part(whole.dtype(), std::move(shape));
  copy_shard(part, whole, sharding, index, count);
  return part;
}

Tensor join_shards(std::span<const Tensor> parts, Sharding sharding) {
  check(!parts.empty(), "there are no parts to join");
  for (const Tensor& part : parts) {
    check(part.shape() == parts[0].shape() && part.form() == parts[0].form(),
          "{} and {} are not parts of one tensor", parts[0], part);
  }
  if (sharding.kind == Sharding::partial) return sum_of(parts);
  if (sharding.kind != Sharding::split) return parts[0];
  const int count = static_cast<int>(parts.size());
  Shape shape = parts[0].shape();
  shape[resolve_axis(sharding.axis, shape.size())] *= count;
  const Tensor whole(parts[0].dtype(), std::move(shape));
  for (int index = 0; index < count; ++index) paste_shard(whole, parts[index], sharding, index, count);
  return whole;
}

}  // namespace actorflow
