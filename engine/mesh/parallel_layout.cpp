#include "engine/mesh/parallel_layout.hpp"

#include <array>

#include "engine/multiples.hpp"
#include "engine/named.hpp"

namespace actorflow {
namespace {

constexpr auto group_names = std::to_array<std::string_view>({"data", "tensor", "pipeline", "model"});

// Those that change one number, by as little as they can.
std::string nearest_layouts(const ParallelLayout& wanted, int layers) {
  const auto works = [&](const ParallelLayout& layout) {
    return layout.pipeline <= layers && layout.ranks % (int64_t{layout.tensor} * layout.pipeline) == 0;
  };
  std::vector<ParallelLayout> found;
  for (int ParallelLayout::* number :
       {&ParallelLayout::ranks, &ParallelLayout::tensor, &ParallelLayout::pipeline}) {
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
  return std::array{data(), tensor, pipeline, tensor * pipeline}[static_cast<size_t>(group)];
}

Coordinates ParallelLayout::coordinates(int rank) const {
  return {rank / tensor / data(), rank / tensor % data(), rank % tensor};
}

int ParallelLayout::rank_at(Coordinates place) const {
  return (place.stage * data() + place.data) * tensor + place.tensor;
}

std::vector<int> ParallelLayout::members(Group group, int rank) const {
  std::vector<int> found;
  Coordinates place = coordinates(rank);
  for (int member = 0; member < size(group); ++member) {
    if (group == Group::data) place.data = member;
    if (group == Group::pipeline) place.stage = member;
    if (group == Group::tensor || group == Group::model) place.tensor = member % tensor;
    if (group == Group::model) place.stage = member / tensor;
    found.push_back(rank_at(place));
  }
  return found;
}

int64_t ParallelLayout::micro_batches(int64_t batch) const {
  const int64_t share = divide_up(batch, data());
  return divide_up(share, micro_batch > 0 ? micro_batch : divide_up(share, pipeline));
}

void ParallelLayout::validate(int layers) const {
  for (int count : {ranks, tensor, pipeline})
    check(count >= 1 && count <= max_ranks, "ranks, tensor parts and stages each number from 1 to {}, not {}",
          max_ranks, count);
  check(micro_batch >= 0 && devices_per_host >= 0,
        "the micro-batch and the devices per host cannot be negative");
  if (pipeline > layers)
    fail("{} stages are more than the model's {} layers; {}", pipeline, layers,
         nearest_layouts(*this, layers));
  if (ranks % (int64_t{tensor} * pipeline) != 0) {
    fail("{} ranks cannot be divided into {} tensor parts times {} stages; {}", ranks, tensor, pipeline,
         nearest_layouts(*this, layers));
  }
}

std::string format_as(const ParallelLayout& layout) {
  std::string flags = fmt::format("--ranks {}", layout.ranks);
  if (layout.tensor != 1) flags += fmt::format(" --tensor {}", layout.tensor);
  if (layout.pipeline != 1) flags += fmt::format(" --pipeline {}", layout.pipeline);
  if (layout.micro_batch != 0) flags += fmt::format(" --micro-batch {}", layout.micro_batch);
  if (layout.shard_optimizer) flags += " --shard-optimizer";
  if (layout.recompute) flags += " --recompute";
  return flags;
}

std::vector<MicroBatchPass> one_forward_one_backward(int stage, int stages, int32_t micro_batches) {
  std::vector<MicroBatchPass> schedule;
  for (int32_t forward = 0, backward = 0; backward < micro_batches;) {
    const bool has_room = forward < micro_batches && forward - backward < stages - stage;
    schedule.push_back(has_room ? MicroBatchPass{false, forward++} : MicroBatchPass{true, backward++});
  }
  return schedule;
}

}  // namespace actorflow
