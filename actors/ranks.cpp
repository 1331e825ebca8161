#include "actors/ranks.hpp"

#include <algorithm>
#include <numeric>

#include "actors/collectives.hpp"
#include "engine/check.hpp"
#include "engine/collective/local_transport.hpp"
#include "engine/collective/mpi.hpp"
#include "engine/mesh/rank_state.hpp"
#include "engine/train/fingerprint.hpp"
#include "engine/train/update.hpp"

namespace actorflow {

Ranks::Ranks(Runtime& runtime, const TrainOptions& options)
    : options_(options), everyone_(options.layout.ranks) {
  const ParallelLayout& layout = options.layout;
  std::iota(everyone_.begin(), everyone_.end(), 0);
  std::vector<std::unique_ptr<Transport>> transports;
  if (const auto world = layout.ranks > 1 ? mpi_world() : std::nullopt; world && world->size > 1) {
    check(world->size == layout.ranks, "the job has {} ranks, but MPI started {}", layout.ranks, world->size);
    local.try_emplace(world->rank, layout, world->rank, true);
    transports.push_back(mpi_transport(options.timeout_seconds));
  } else {
    check(layout.ranks <= ParallelLayout::max_local_ranks,
          "{} ranks are past the limit of {} in one process; simulate them instead", layout.ranks,
          ParallelLayout::max_local_ranks);
    for (int index : everyone_) local.try_emplace(index, layout, index);
    transports.resize(std::min(layout.ranks, runtime.threads()));
    std::ranges::generate(transports, [] { return std::make_unique<LocalTransport>(); });
  }
  collectives =
      std::make_shared<Collectives>(runtime.services(), std::move(transports), options.timeout_seconds);
}

void Ranks::note_parameters(const std::vector<Graph>& stages) {
  for (int stage = 0; stage < std::ssize(stages); ++stage) {
    for (NodeId id : parameter_nodes(stages[stage])) {
      const Node& node = stages[stage].node(id);
      holdings_.try_emplace(node.name, ParameterInfo(node)).first->second.stages.push_back(stage);
    }
  }
}

NamedTensors Ranks::gather(bool with_moments) const {
  NamedTensors tensors;
  for (const auto& [name, holding] : holdings_) {
    tensors[name] = whole(name, holding.info, holding.stages[0]);
    if (!with_moments || holding.info.role != Role::trained) continue;
    ParameterInfo moment = holding.info;
    moment.pieces = options_.layout.shard_optimizer ? options_.layout.data() : 1;
    for (const std::string& moment_name : moment_names(name, options_))
      tensors[moment_name] = whole(moment_name, moment, holding.stages[0]);
  }
  return tensors;
}

// Each copy of the model asks its own ranks, except for pieces that the copies share out.
Tensor Ranks::whole(const std::string& name, const ParameterInfo& info, int stage) const {
  const Rank& own = local.begin()->second;
  return assemble(info, own.layout.tensor, [&](int piece, int tensor) {
    const int source = own.layout.rank_at({stage, info.pieces > 1 ? piece : own.coordinates.data, tensor});
    const Tensor part = local.contains(source) ? held_part(local.at(source), name, info)
                                               : Tensor(info.dtype, held_shape(info));
    if (!are_processes()) return part;
    std::vector<int> audience = info.pieces > 1 ? everyone_ : own.layout.members(Group::model, own.index);
    std::iter_swap(audience.begin(), std::ranges::find(audience, source));
    if (audience.size() > 1)
      collectives->carry(
          {std::make_shared<const CollectiveGroup>(CollectiveKind::broadcast, name, std::move(audience)),
           own.index,
           0,
           0,
           {part},
           {part}});
    return part;
  });
}

Tensor Ranks::hashes_of_all(const std::function<std::vector<uint64_t>(const Rank&)>& hashes) const {
  std::vector<uint64_t> own;
  for (const auto& [index, rank] : local) std::ranges::copy(hashes(rank), std::back_inserter(own));
  const Shape shape{std::ssize(everyone_), std::ssize(own) / std::ssize(local)};
  if (!are_processes()) return Tensor::of(shape, own);
  const Tensor all(DType::uint64, shape);
  collectives->carry(
      {std::make_shared<const CollectiveGroup>(CollectiveKind::all_gather, "checks", everyone_),
       local.begin()->first,
       0,
       0,
       {Tensor::list(own)},
       {all}});
  return all;
}

void Ranks::require_same(std::string_view what, uint64_t own, bool by_stage) const {
  const ParallelLayout& layout = options_.layout;
  const Tensor hashes = hashes_of_all([&](const Rank&) { return std::vector{own}; });
  for (int rank : everyone_) {
    const int first = by_stage ? layout.rank_at({layout.coordinates(rank).stage}) : 0;
    check(hashes.data<uint64_t>()[rank] == hashes.data<uint64_t>()[first],
          "ranks {} and {} do not have the same {}", first, rank, what);
  }
}

void Ranks::check_replicas(uint64_t step) const {
  const ParallelLayout& layout = options_.layout;
  const Tensor hashes = hashes_of_all([&](const Rank& rank) {
    std::vector<uint64_t> own;
    own.reserve(holdings_.size());
    for (const auto& [name, holding] : holdings_)
      own.push_back(rank.parameters.contains(name) ? fingerprint(held_part(rank, name, holding.info)) : 0);
    return own;
  });
  for (const uint64_t* column = hashes.data<uint64_t>(); const auto& [name, holding] : holdings_) {
    for (int rank : everyone_) {
      const Coordinates place = layout.coordinates(rank);
      const int first = layout.rank_at(
          {holding.stages[0], 0, holding.info.sharding.kind == Sharding::split ? place.tensor : 0});
      check(std::ranges::count(holding.stages, place.stage) == 0 ||
                column[rank * holdings_.size()] == column[first * holdings_.size()],
            "the replicas differ after step {}: parameter '{}' is not the same on ranks {} and {}", step,
            name, first, rank);
    }
    ++column;
  }
}

}  // namespace actorflow
