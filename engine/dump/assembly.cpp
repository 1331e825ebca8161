#include "engine/dump/assembly.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "engine/check.hpp"
#include "engine/mesh/shards.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/strided.hpp"

namespace actorflow {
namespace {

const Share& share_of(const Entry& part) { return part.record.port->share.value(); }

bool is_shared_out(Sharding sharding) {
  return sharding.kind == Sharding::split || sharding.kind == Sharding::partial;
}

// Beside tensor-parallel ranks, either context-parallel or expert-parallel ones may split a tensor.
struct OuterSplit {
  explicit OuterSplit(const Entry& part) {
    const Share& share = share_of(part);
    const Position& position = *part.position;
    if (is_shared_out(share.context)) {
      sharding = share.context;
      parts = position.context_parts;
    } else if (share.experts > 1) {
      sharding = {Sharding::split};
      parts = share.experts;
    }
    replica = int64_t{position.coordinates.data} * position.context_parts + position.coordinates.context;
  }

  Sharding sharding;
  int parts = 1;
  /// The rank's place among the data-parallel and context-parallel ranks. Neighbours share the parts.
  int64_t replica;
};

// A gradient's own name depends on the layout.
std::vector<std::string> names_of(const PortInfo& port) {
  return port.is_gradient ? port.aliases : std::vector{port.tensor};
}

// Nothing where they differ on another axis, as micro-batches of different lengths do.
std::optional<Shape> stacked_shape(std::span<const Shape> shapes, size_t axis) {
  Shape whole = shapes[0];
  if (axis >= whole.size()) return std::nullopt;
  int64_t size = 0;
  for (const Shape& shape : shapes) {
    if (shape.size() != whole.size()) return std::nullopt;
    size += whole[axis] = shape[axis];
    if (shape != whole) return std::nullopt;
  }
  whole[axis] = size;
  return whole;
}

// The parts are interleaved along the axis, each in `repeats` pieces.
Tensor stacked(std::span<const Tensor> parts, size_t axis, int64_t repeats) {
  std::vector<Shape> shapes;
  for (const Tensor& part : parts) shapes.push_back(part.shape());
  const auto shape = stacked_shape(shapes, axis);
  if (!shape) return {};
  const Tensor whole(parts[0].dtype(), *shape);
  const int64_t rows = split_at(*shape, axis).outer * repeats, size = size_of(whole.dtype());
  int64_t column = 0;
  for (const Tensor& part : parts) {
    if (part.count() == 0) continue;
    check(repeats > 0 && part.shape()[axis] % repeats == 0 && part.dtype() == whole.dtype(),
          "{} is no part of {}", part, whole);
    const int64_t width = part.count() / rows;
    copy_strided(whole.bytes() + column * size, {whole.count() / rows, 1}, part.bytes(), {width, 1},
                 {rows, width}, size);
    column += width;
  }
  return whole;
}

Tensor from_pieces(std::span<const Tensor> pieces, const Shape& shape) {
  const Tensor flat = stacked(pieces, 0, 1);
  check(flat && stored_bytes(flat.form(), shape) <= flat.byte_size(), "the pieces do not fill the shape {}",
        shape);
  return {flat.form(), shape, flat.bytes(), flat.owner()};
}

}  // namespace

std::vector<Entry> job_entries(std::span<const Snapshot> ranks, bool with_constants) {
  std::vector<Entry> all;
  for (const Snapshot& rank : ranks) {
    for (Entry& entry : rank.entries(with_constants)) {
      if (entry.position) {
        const Phase phase = entry.record.port->phase;
        const int64_t stage = entry.position->coordinates.stage;
        auto& place = entry.record.place;
        place.insert(place.begin(), {static_cast<int64_t>(phase), phase == Phase::backward ? -stage : stage});
      }
      all.push_back(std::move(entry));
    }
  }
  std::ranges::stable_sort(all, comes_before, &Entry::record);
  return all;
}

std::vector<Entry> by_tensor(std::vector<Entry> entries) {
  std::ranges::stable_partition(entries, [](const Entry& entry) { return entry.record.port->is_output; });
  std::vector<Entry> tensors;
  std::map<std::string, size_t> places;
  std::set<std::tuple<std::string, int, int>> seen;
  for (Entry& entry : entries) {
    const PortInfo& port = *entry.record.port;
    if (!entry.position) tensors.push_back(entry);
    // A rank with no samples runs a dummy.
    const bool is_dummy = entry.record.samples.count == 0 && port.phase != Phase::update;
    if (!entry.position || !port.share || is_dummy || !entry.record.scope.trips.empty()) continue;
    for (const std::string& name : names_of(port)) {
      if (!seen.emplace(name, entry.rank, entry.record.micro_batch).second) continue;
      const auto [place, is_new] = places.try_emplace(name, tensors.size());
      if (is_new) {
        PortInfo named = port;
        named.tensor = name;
        if (port.is_gradient) named.aliases.clear();
        Record& record = tensors.emplace_back(entry).record;
        record.port = std::make_shared<const PortInfo>(std::move(named));
        record.micro_batch = 0;
      }
      tensors[place->second].parts.push_back(entry);
    }
  }
  return tensors;
}

std::vector<Assembly> Assembly::copies_of(const Entry& entry) {
  std::map<std::tuple<int, int64_t, int, int>, Assembly> copies;
  if (entry.parts.empty()) copies[{}].parts_ = {&entry};
  for (const Entry& part : entry.parts) {
    const auto [stage, data, tensor, context] = part.position->coordinates;
    const bool is_same = share_of(part).kind == Share::same;
    const OuterSplit outer(part);
    const bool joins_contexts = outer.parts > 1 || share_of(part).kind == Share::pieces;
    copies[{stage,
            is_same          ? outer.replica / outer.parts
            : joins_contexts ? 0
                             : context,
            is_same ? part.record.micro_batch : 0, is_shared_out(share_of(part).sharding) ? 0 : tensor}]
        .parts_.push_back(&part);
  }
  std::vector<Assembly> list;
  for (auto& [place, copy] : copies) {
    if (!entry.parts.empty()) {
      std::ranges::sort(copy.parts_, {}, [](const Entry* part) {
        return std::tuple(share_of(*part).kind == Share::pieces ? 0 : part->record.samples.first,
                          OuterSplit(*part).replica, part->position->coordinates.tensor);
      });
    }
    copy.is_assembled_ = !entry.parts.empty();
    list.push_back(std::move(copy));
  }
  return list;
}

size_t Assembly::tensor_parts() const {
  return is_shared_out(share_of(*parts_[0]).sharding) ? parts_[0]->position->tensor_parts : 1;
}

size_t Assembly::shard_count() const { return tensor_parts() * OuterSplit(*parts_[0]).parts; }

bool Assembly::is_complete() const {
  const Entry& first = *parts_[0];
  const auto copies = static_cast<int64_t>(shard_count());
  int64_t samples = 0;
  for (const Entry* part : parts_) {
    const Record& record = part->record;
    const Share& share = share_of(*part);
    // Where shape inference lost track of a size, the axis was a guess.
    if (share.kind == Share::rows && (share.axis >= record.shape.size() || record.samples.count <= 0 ||
                                      record.shape[share.axis] % record.samples.count != 0))
      return false;
    samples += record.samples.count;
  }
  if (share_of(first).kind == Share::same) return std::ssize(parts_) == copies;
  if (share_of(first).kind == Share::pieces)
    return parts_.size() == tensor_parts() * first.position->data_shares * first.position->context_parts &&
           std::ssize(parts_) % copies == 0;
  return samples == copies * first.record.samples.total && std::ssize(parts_) % copies == 0;
}

Tensor Assembly::join(const Loader& load, bool adds) const {
  const Share& share = share_of(*parts_[0]);
  const Sharding summing{adds ? Sharding::partial : Sharding::replicated};
  std::vector<Tensor> shards;
  for (size_t shard = 0; shard < shard_count(); ++shard) {
    std::vector<Tensor> parts;
    for (size_t part = shard; part < parts_.size(); part += shard_count()) parts.push_back(load(part));
    if (share.kind == Share::rows) {
      const int64_t size = parts_[shard]->record.shape[share.axis];
      const int64_t repeats =
          share.interleave == 0 ? 1 : size / share.interleave / parts_[shard]->record.samples.count;
      shards.push_back(stacked(parts, share.axis, repeats));
    } else if (share.kind == Share::pieces) {
      shards.push_back(from_pieces(parts, share.shape));
    } else {
      const bool fit =
          std::ranges::all_of(parts, [&](const Tensor& part) { return part.shape() == parts[0].shape(); });
      shards.push_back(fit ? join_shards(parts, parts.size() == 1 ? Sharding{} : summing) : Tensor());
    }
    if (!shards.back()) return {};
  }
  const auto joined = [&](std::span<const Tensor> parts, Sharding sharding) {
    return join_shards(parts, sharding.kind == Sharding::partial ? summing : sharding);
  };
  std::vector<Tensor> outer;
  for (size_t first = 0; first < shards.size(); first += tensor_parts())
    outer.push_back(joined(std::span(shards).subspan(first, tensor_parts()), share.sharding));
  return joined(outer, OuterSplit(*parts_[0]).sharding);
}

// Those of a sum do not follow from its terms', and a piece's count its padding.
std::optional<Entry> Assembly::whole_statistics() const {
  const Share& share = share_of(*parts_[0]);
  if (share.kind == Share::summands || share.kind == Share::pieces ||
      share.sharding.kind == Sharding::partial || share.context.kind == Sharding::partial ||
      !std::ranges::all_of(parts_, [](const Entry* part) { return part->record.statistics.has_value(); }))
    return std::nullopt;
  std::vector<Shape> shapes;
  for (size_t part = 0; part < parts_.size(); part += shard_count())
    shapes.push_back(parts_[part]->record.shape);
  auto shape = share.kind == Share::rows ? stacked_shape(shapes, share.axis) : shapes[0];
  if (!shape) return std::nullopt;
  if (share.sharding.kind == Sharding::split)
    shape->at(share.sharding.axis) *= static_cast<int64_t>(tensor_parts());
  if (const OuterSplit outer(*parts_[0]); outer.parts > 1) shape->at(outer.sharding.axis) *= outer.parts;
  Entry entry = *parts_[0];
  for (const Entry* part : std::span(parts_).subspan(1)) {
    entry.record.statistics->add(*part->record.statistics);
    if (entry.record.checksum) *entry.record.checksum += part->record.checksum.value_or(0);
  }
  entry.record.shape = *shape;
  entry.record.file = entry.record.md5 = "";
  return entry;
}

std::optional<Entry> Assembly::whole() const {
  if (!is_assembled_) return *parts_[0];
  if (!is_complete()) return std::nullopt;
  if (parts_.size() == 1 && share_of(*parts_[0]).kind != Share::pieces) return *parts_[0];
  const auto is_whole_file = [](const Entry* part) { return part->has_file() && !part->record.is_sample; };
  if (!std::ranges::all_of(parts_, is_whole_file)) return whole_statistics();
  Entry entry = *parts_[0];
  entry.elements = join([&](size_t part) { return parts_[part]->load(); }, true);
  if (!entry.elements) return std::nullopt;
  entry.record.shape = entry.elements.shape();
  entry.record.statistics.reset();
  entry.record.md5.clear();
  return entry;
}

const Entry& Assembly::culprit(const Entry& own, const Entry& other) const {
  if (!own.elements || !other.has_file() || other.record.is_sample) return *parts_[0];
  const auto a = to_reals(own.elements), b = to_reals(other.load());
  if (a.size() != b.size() || a.empty()) return *parts_[0];
  const auto distance = [&](size_t at) {
    if (a[at] == b[at] || (std::isnan(a[at]) && std::isnan(b[at]))) return 0.0;
    return std::isfinite(a[at] - b[at]) ? std::abs(a[at] - b[at]) : HUGE_VAL;
  };
  const size_t furthest = std::ranges::max(std::views::iota(size_t{0}, a.size()), {}, distance);
  const Tensor owners = join(
      [&](size_t part) {
        const Tensor owner(DType::int32, parts_[part]->record.shape);
        std::ranges::fill(owner.values<int32_t>(), static_cast<int32_t>(part));
        return owner;
      },
      false);
  return *parts_[owners.count() == std::ssize(a) ? owners.data<int32_t>()[furthest] : 0];
}

}  // namespace actorflow
