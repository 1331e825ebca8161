#include "engine/mesh/rank_state.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/mesh/shards.hpp"
#include "engine/tensor/convert.hpp"

namespace actorflow {
namespace {

// Where a piece lies among the bytes of a flattened tensor.
std::span<std::byte> piece_of(const Tensor& tensor, int64_t index, int64_t pieces) {
  const int64_t length = divide_up(tensor.count(), pieces) * size_of(tensor.dtype()),
                start = std::min(index * length, tensor.byte_size());
  return {tensor.bytes() + start, static_cast<size_t>(std::min(length, tensor.byte_size() - start))};
}

Tensor part_for(const Rank& rank, const ParameterInfo& info, const Tensor& whole) {
  Tensor part = shard_of(whole, info.sharding, rank.coordinates.tensor, rank.layout.tensor);
  check(part.dtype() == info.dtype && part.shape() == info.shape,
        "it is given as {}, which does not fit {}{}", whole, info.dtype, info.shape);
  if (info.pieces == 1) return part;
  const Tensor piece = Tensor::zeros(info.dtype, held_shape(info));
  std::ranges::copy(piece_of(part, rank.coordinates.data, info.pieces), piece.bytes());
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

Tensor assemble(const ParameterInfo& info, int tensor_ranks,
                const std::function<Tensor(int piece, int tensor)>& part) {
  const auto joined_pieces = [&](int tensor) {
    if (info.pieces == 1) return part(0, tensor);
    const Tensor joined(info.dtype, info.shape);
    for (int piece = 0; piece < info.pieces; ++piece) {
      const auto place = piece_of(joined, piece, info.pieces);
      std::copy_n(part(piece, tensor).bytes(), place.size(), place.data());
    }
    return joined;
  };
  if (info.sharding.kind != Sharding::split) return joined_pieces(0);
  std::vector<Tensor> parts;
  parts.reserve(tensor_ranks);
  for (int tensor = 0; tensor < tensor_ranks; ++tensor) parts.push_back(joined_pieces(tensor));
  return join_shards(parts, info.sharding);
}

}  // namespace actorflow
