#include "engine/mesh/rank_state.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/files/mapping.hpp"
#include "engine/mesh/shards.hpp"
#include "engine/tensor/convert.hpp"

namespace actorflow {
namespace {

constexpr Sharding by_expert{Sharding::split};

// Where a piece lies among the bytes of a flattened tensor.
std::span<std::byte> piece_of(const Tensor& tensor, int64_t index, int64_t pieces) {
  const int64_t length = divide_up(tensor.count(), pieces) * size_of(tensor.dtype()),
                start = std::min(index * length, tensor.byte_size());
  return {tensor.bytes() + start, static_cast<size_t>(std::min(length, tensor.byte_size() - start))};
}

Tensor part_for(const Rank& rank, const ParameterInfo& info, const Tensor& whole) {
  const Tensor experts =
      info.experts > 1 ? shard_of(whole, by_expert, rank.place(Group::expert), rank.layout.experts) : whole;
  Tensor part = shard_of(experts, info.sharding, rank.coordinates.tensor, rank.layout.tensor);
  check(part.dtype() == info.dtype && part.shape() == info.shape,
        "it is given as {}, which does not fit {}{}", whole, info.dtype, info.shape);
  if (info.pieces == 1) return part;
  const Tensor piece = Tensor::zeros(info.dtype, held_shape(info));
  std::ranges::copy(piece_of(part, rank.place(info.holders(rank.layout)), info.pieces), piece.bytes());
  return piece;
}

}  // namespace

Shape held_shape(const ParameterInfo& info) {
  return info.pieces > 1 ? Shape{divide_up(count_of(info.shape), info.pieces)} : info.shape;
}

void load_parameters(Rank& rank, const Graph& graph, const NamedTensors& whole) {
  for (NodeId id : parameter_nodes(graph)) {
    const Node& node = graph.node(id);
    const ParameterInfo info(node);
    const auto given = whole.find(node.name);
    check(given != whole.end() || info.role == Role::moment, "parameter '{}' has no value", node.name);
    in_context([&] { return fmt::format("parameter '{}'", node.name); },
               [&] {
                 const Tensor& own = rank.parameters[node.name] =
                     Tensor(graph.value(node.outputs[0]).form, held_shape(info));
                 if (given == whole.end()) {
                   own.fill_with_zeros();
                 } else {
                   convert_into(own, part_for(rank, info, given->second));
                   if (given != whole.end()) drop_pages(given->second);
                 }
               });
  }
}

Tensor held_part(const Rank& rank, const std::string& name, const ParameterInfo& info) {
  const Tensor part(info.dtype, held_shape(info));
  const auto held = rank.parameters.find(name);
  if (held == rank.parameters.end()) {
    part.fill_with_zeros();
  } else {
    convert_into(part, held->second);
  }
  return part;
}

std::vector<PartIndex> parts_of(const ParameterInfo& info, int tensor_ranks) {
  std::vector<PartIndex> parts;
  for (int tensor = 0; tensor < (info.sharding.kind == Sharding::split ? tensor_ranks : 1); ++tensor) {
    for (int expert = 0; expert < info.experts; ++expert) {
      for (int piece = 0; piece < info.pieces; ++piece) parts.push_back({piece, expert, tensor});
    }
  }
  return parts;
}

Tensor assemble(const ParameterInfo& info, int tensor_ranks, const std::function<Tensor(PartIndex)>& part) {
  std::vector<Tensor> experts, shards;
  for (const PartIndex index : parts_of(info, tensor_ranks)) {
    if (index.piece == 0) experts.push_back(info.pieces == 1 ? part(index) : Tensor(info.dtype, info.shape));
    if (info.pieces > 1) {
      const auto place = piece_of(experts.back(), index.piece, info.pieces);
      std::copy_n(part(index).bytes(), place.size(), place.data());
    }
    if (index.piece + 1 == info.pieces && index.expert + 1 == info.experts)
      shards.push_back(join_shards(std::exchange(experts, {}), info.experts > 1 ? by_expert : Sharding{}));
  }
  return join_shards(shards, info.sharding);
}

}  // namespace actorflow
