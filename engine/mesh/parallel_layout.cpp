#include "engine/mesh/parallel_layout.hpp"

#include <array>

#include "engine/multiples.hpp"
#include "engine/named.hpp"

namespace actorflow {
namespace {

constexpr auto group_names = std::to_array<std::string_view>(
    {"data", "tensor", "pipeline", "model", "context", "replica", "expert", "expert_replica"});

struct MeshAxis {
  int size = 1;
  /// How far apart its ranks are.
  int stride = 1;

  int place(int rank) const { return rank / stride % size; }
};

// The outer and the inner axis of a group. Most have only one.
std::pair<MeshAxis, MeshAxis> axes_of(const ParallelLayout& layout, Group group) {
  const int replicas = layout.data() * layout.context;
  const MeshAxis tensor{layout.tensor}, pipeline{layout.pipeline, replicas * layout.tensor};
  const MeshAxis inner = std::to_array<MeshAxis>({
      {layout.data(), layout.context * layout.tensor},
      tensor,
      pipeline,
      tensor,
      {layout.context, layout.tensor},
      {replicas, layout.tensor},
      {layout.experts, layout.tensor},
      {replicas / layout.experts, layout.experts * layout.tensor},
  })[static_cast<size_t>(group)];
  return {group == Group::model ? pipeline : MeshAxis{}, inner};
}

bool fills_mesh(const ParallelLayout& layout) {
  const int64_t model = int64_t{layout.tensor} * layout.pipeline;
  return layout.ranks % (model * layout.context) == 0 && layout.ranks / model % layout.experts == 0;
}

// Those that change one number, by as little as they can.
std::string nearest_layouts(const ParallelLayout& wanted, int layers) {
  const auto works = [&](const ParallelLayout& layout) {
    return int64_t{layout.pipeline} * layout.interleave <= layers && fills_mesh(layout) &&
           (layout.interleave == 1 || layout.pipeline > 1) &&
           (!layout.sequence_parallel || layout.tensor > 1);
  };
  std::vector<ParallelLayout> found;
  for (int ParallelLayout::* number :
       {&ParallelLayout::ranks, &ParallelLayout::tensor, &ParallelLayout::pipeline, &ParallelLayout::context,
        &ParallelLayout::experts, &ParallelLayout::interleave}) {
    for (int step : {-1, 1}) {
      ParallelLayout layout = wanted;
      while (layout.*number >= 1 && layout.*number <= ParallelLayout::max_ranks && !works(layout))
        layout.*number += step;
      if (layout.*number >= 1 && layout.*number <= ParallelLayout::max_ranks) found.push_back(layout);
    }
  }
  if (found.empty()) found.push_back({.ranks = wanted.ranks});
  return fmt::format("the nearest layouts that work are '{}'", fmt::join(found, "', '"));
}

}  // namespace

Group group_named(std::string_view name) { return enum_named<Group>("group", group_names, name); }
std::string_view format_as(Group group) { return group_names[static_cast<size_t>(group)]; }

int ParallelLayout::size(Group group) const {
  const auto [outer, inner] = axes_of(*this, group);
  return outer.size * inner.size;
}

int ParallelLayout::place(Group group, int rank) const {
  const auto [outer, inner] = axes_of(*this, group);
  return outer.place(rank) * inner.size + inner.place(rank);
}

Coordinates ParallelLayout::coordinates(int rank) const {
  return {place(Group::pipeline, rank), place(Group::data, rank), place(Group::tensor, rank),
          place(Group::context, rank)};
}

int ParallelLayout::rank_at(Coordinates place) const {
  return ((place.stage * data() + place.data) * context + place.context) * tensor + place.tensor;
}

std::vector<int> ParallelLayout::members(Group group, int rank) const {
  const auto [outer, inner] = axes_of(*this, group);
  const int first = rank - outer.place(rank) * outer.stride - inner.place(rank) * inner.stride;
  std::vector<int> found(size(group));
  for (int member = 0; member < std::ssize(found); ++member)
    found[member] = first + member / inner.size * outer.stride + member % inner.size * inner.stride;
  return found;
}

int64_t ParallelLayout::in_whole_rounds(int64_t micro_batches) const {
  return interleave > 1 ? round_up(micro_batches, pipeline) : micro_batches;
}

int64_t ParallelLayout::micro_batches(int64_t batch) const {
  const int64_t share = divide_up(batch, data());
  return divide_up(share, micro_batch > 0 ? micro_batch : divide_up(share, pipeline));
}

void ParallelLayout::validate(int layers) const {
  for (int count : {ranks, tensor, pipeline})
    check(count >= 1 && count <= max_ranks, "ranks, tensor parts and stages each number from 1 to {}, not {}",
          max_ranks, count);
  for (int count : {context, experts, interleave})
    check(count >= 1 && count <= max_ranks, "--context, --experts and --interleave each take 1 to {}, not {}",
          max_ranks, count);
  check(interleave == 1 || pipeline > 1, "--interleave needs a --pipeline of 2 stages or more");
  check(!sequence_parallel || tensor > 1, "--sequence-parallel needs a --tensor of 2 ranks or more");
  check(!recompute || !recompute_selective, "choose one of --recompute and --recompute-selective");
  check(micro_batch >= 0 && devices_per_host >= 0,
        "the micro-batch and the devices per host cannot be negative");
  if (int64_t{pipeline} * interleave > layers) {
    fail("{} stages{} are more than the model's {} layers; {}", pipeline,
         interleave > 1 ? fmt::format(" of {} chunks", interleave) : "", layers,
         nearest_layouts(*this, layers));
  }
  if (ranks % (int64_t{tensor} * pipeline * context) != 0) {
    fail("{} ranks cannot be divided into {} tensor parts times {} stages{}; {}", ranks, tensor, pipeline,
         context > 1 ? fmt::format(" times {} context parts", context) : "", nearest_layouts(*this, layers));
  }
  if (!fills_mesh(*this)) {
    fail("--experts {} does not divide the {} data-parallel and context-parallel ranks; {}", experts,
         size(Group::replica), nearest_layouts(*this, layers));
  }
}

std::string format_as(const ParallelLayout& layout) {
  std::string flags = fmt::format("--ranks {}", layout.ranks);
  if (layout.tensor != 1) flags += fmt::format(" --tensor {}", layout.tensor);
  if (layout.pipeline != 1) flags += fmt::format(" --pipeline {}", layout.pipeline);
  if (layout.interleave != 1) flags += fmt::format(" --interleave {}", layout.interleave);
  if (layout.context != 1) flags += fmt::format(" --context {}", layout.context);
  if (layout.experts != 1) flags += fmt::format(" --experts {}", layout.experts);
  if (layout.sequence_parallel) flags += " --sequence-parallel";
  if (layout.micro_batch != 0) flags += fmt::format(" --micro-batch {}", layout.micro_batch);
  flags += std::array{"", " --shard-optimizer", " --shard-gradients", " --fsdp"}[layout.zero_stage()];
  if (layout.recompute) flags += " --recompute";
  if (layout.recompute_selective) flags += " --recompute-selective";
  return flags;
}

std::vector<MicroBatchPass> one_forward_one_backward(int stage, int stages, int32_t micro_batches,
                                                     int chunks) {
  const int32_t later_stages = stages - stage - 1, passes = micro_batches * chunks;
  const int32_t warm_up = chunks == 1 ? later_stages : 2 * later_stages + (chunks - 1) * stages;
  // A round of micro-batches goes through one chunk, and then through the next.
  const auto pass = [&](bool is_backward, int32_t number) {
    const int32_t chunk = number / stages % chunks;
    return MicroBatchPass{is_backward, number / stages / chunks * stages + number % stages,
                          is_backward ? chunks - 1 - chunk : chunk};
  };
  std::vector<MicroBatchPass> schedule;
  for (int32_t forward = 0, backward = 0; backward < passes;) {
    const bool has_room = forward < passes && forward - backward <= warm_up;
    schedule.push_back(has_room ? pass(false, forward++) : pass(true, backward++));
  }
  return schedule;
}

}  // namespace actorflow
