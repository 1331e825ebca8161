#include "engine/cluster/layout_candidates.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "engine/check.hpp"

namespace actorflow {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();
constexpr int max_interleave = 8, max_experts = 256;
// Fewer tokens on a rank cannot pay for gathering the keys and values.
constexpr int64_t least_context_tokens = 512;
// How far an estimate of time or of memory may be too high.
constexpr double time_slack = 1.1, memory_slack = 1.02;
// And how far one of memory may be too low.
constexpr double memory_margin = 1.1;

std::vector<int> divisors_unless_given(int given, int64_t whole, int64_t most) {
  if (given > 1) return {given};
  std::vector<int> divisors{1};
  for (int divisor = 2; divisor <= std::min(whole, most); ++divisor) {
    if (whole % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

// Plans each way to split a layer once, on the fewest ranks, and sizes that plan for any micro-batch.
class Probes {
 public:
  Probes(const LayoutSearch& search, const Cluster& cluster) : search_(search), cluster_(cluster) {}

  // Null where the model refuses that split.
  const ModelCosts* costs(const ParallelLayout& layout) {
    const ParallelLayout split{.ranks = layout.tensor * std::lcm(layout.context, layout.experts),
                               .tensor = layout.tensor,
                               .recompute = layout.recompute,
                               .devices_per_host = layout.devices_per_host,
                               .context = layout.context,
                               .experts = layout.experts,
                               .sequence_parallel = layout.sequence_parallel,
                               .recompute_selective = layout.recompute_selective};
    const auto [entry, is_new] = probes_.try_emplace(format_as(split));
    Probe& probe = entry->second;
    if (is_new) plan(split, probe);
    if (probe.plans.empty()) return nullptr;
    const auto [sized, is_new_size] = probe.by_micro_batch.try_emplace(layout.micro_batch);
    if (is_new_size) sized->second = costs_at(split, probe, layout.micro_batch);
    return &sized->second;
  }

  size_t plans() const { return plans_; }
  std::string refusal() const { return has_planned_ ? "" : refusal_; }

 private:
  struct Probe {
    // By the number of layers.
    std::map<int64_t, std::vector<Graph>> plans;
    std::map<int64_t, ModelCosts> by_micro_batch;
  };

  StepWorkload one_micro_batch(const ParallelLayout& split, int64_t samples, int64_t layers) const {
    StepWorkload workload = search_.workload;
    workload.batch = samples * split.data();
    workload.layers = layers;
    return workload;
  }

  void plan(const ParallelLayout& split, Probe& probe) {
    const int64_t all = search_.workload.layers, samples = std::max<int64_t>(search_.given.micro_batch, 1);
    try {
      for (int64_t layers : search_.can_drop_layers&& all > 3 ? Integers{1, 2} : Integers{all})
        probe.plans[layers] = search_.sketch(split, one_micro_batch(split, samples, layers));
      has_planned_ = true;
    } catch (const Error& error) {
      probe.plans.clear();
      if (refusal_.empty()) refusal_ = error.what();
    }
    ++plans_;
  }

  ModelCosts costs_at(const ParallelLayout& split, const Probe& probe, int64_t samples) const {
    std::vector<LayerCosts> found;
    found.reserve(probe.plans.size());
    for (const auto& [layers, stages] : probe.plans) {
      found.push_back(LayerCosts::of(StepWork(stages, split, one_micro_batch(split, samples, layers)),
                                     cluster_, search_.scenario));
    }
    if (found.size() == 1)
      return {.layer = LayerCosts().plus(found[0], 1 / static_cast<double>(search_.workload.layers))};
    const LayerCosts layer = found[1].plus(found[0], -1);
    return {.layer = layer, .ends = found[0].plus(layer, -1)};
  }

  const LayoutSearch& search_;
  const Cluster& cluster_;
  // By the split's flags.
  std::map<std::string, Probe> probes_;
  size_t plans_ = 0;
  std::string refusal_;
  bool has_planned_ = false;
};

class CandidateFinder {
 public:
  CandidateFinder(const LayoutSearch& search, const Cluster& cluster, size_t count)
      : search_(search), given_(search.given), cluster_(cluster), count_(count), probes_(search, cluster) {}

  LayoutCandidates find() && {
    ParallelLayout layout = given_;
    const int per_host = Hosts(cluster_, layout.ranks, layout.devices_per_host).devices_per_host();
    const int64_t sequence = search_.workload.sequence;
    const int most_experts = given_.experts == 1 && has_experts() ? max_experts : 1;
    for (int tensor : divisors_unless_given(given_.tensor, layout.ranks, per_host)) {
      layout.tensor = tensor;
      for (int experts : divisors_unless_given(given_.experts, layout.ranks / tensor, most_experts)) {
        layout.experts = experts;
        least_work_us_ = 0;
        for (int context :
             divisors_unless_given(given_.context, std::gcd<int64_t>(layout.ranks / tensor, sequence / 2),
                                   sequence / least_context_tokens)) {
          layout.context = context;
          if (least_work_us_ < time_slack * bar_us()) add_split(layout);
        }
      }
    }
    std::ranges::stable_sort(found_, {}, [](const LayoutCandidate& one) { return one.estimate.step_us; });
    return {std::move(found_), probes_.plans(), probes_.refusal()};
  }

 private:
  // The least estimates of some layouts: of those that fit, and of all.
  struct Least {
    double fitting_us = never, any_us = never;
  };

  bool has_experts() {
    if (given_.ranks % 2 != 0) return false;
    const int64_t layers = search_.workload.layers, samples = std::max<int64_t>(given_.micro_batch, 1);
    const ModelCosts *whole = probes_.costs({.micro_batch = samples}),
                     *split = probes_.costs({.micro_batch = samples, .experts = 2});
    return whole != nullptr && split != nullptr &&
           split->whole(layers).parameters < whole->whole(layers).parameters;
  }

  // What a mesh must beat.
  double bar_us() const {
    return mesh_times_.size() < count_ ? never
                                       : *std::next(mesh_times_.begin(), static_cast<int64_t>(count_) - 1);
  }

  void add_split(ParallelLayout layout) {
    work_us_ = never;
    const int copies_and_stages = layout.ranks / (layout.tensor * layout.context);
    for (int stages : divisors_unless_given(given_.pipeline, copies_and_stages, search_.workload.layers)) {
      layout.pipeline = stages;
      if (layout.ranks % (int64_t{layout.tensor} * layout.context * stages) != 0 ||
          layout.size(Group::replica) % layout.experts != 0 || layout.data() > search_.workload.batch)
        continue;
      add_mesh(layout);
      if (search_.progress) search_.progress(probes_.plans(), found_.size(), nullptr);
    }
    // More context parts only add to the work.
    if (work_us_ < never) least_work_us_ = work_us_;
  }

  void add_mesh(ParallelLayout layout) {
    double best_us = never;
    for (bool sequence_parallel : {false, true}) {
      if (sequence_parallel ? layout.tensor == 1 : given_.sequence_parallel) continue;
      layout.sequence_parallel = sequence_parallel;
      Least least = add_schedules(layout);
      best_us = std::min(best_us, least.fitting_us);
      // Activation checkpointing only pays where it makes room for something faster.
      for (bool is_full : {false, true}) {
        if (given_.recompute || given_.recompute_selective ||
            least.any_us >= std::min(best_us, time_slack * bar_us()))
          break;
        ParallelLayout repeating = layout;
        repeating.recompute = is_full;
        repeating.recompute_selective = !is_full;
        least = add_schedules(repeating);
        best_us = std::min(best_us, least.fitting_us);
      }
    }
    if (best_us < never) mesh_times_.insert(best_us);
  }

  Integers micro_batches(const ParallelLayout& layout) const {
    const int64_t share = divide_up(search_.workload.batch, layout.data());
    if (given_.micro_batch > 0) return {std::min(given_.micro_batch, share)};
    Integers sizes;
    for (int64_t size = 1; size < share; size *= 2) sizes.push_back(size);
    sizes.push_back(share);
    return sizes;
  }

  Least add_schedules(ParallelLayout layout) {
    Least least;
    const StepWorkload& workload = search_.workload;
    const int64_t most_chunks =
        layout.pipeline == 1 ? 1 : std::min<int64_t>(max_interleave, workload.layers / layout.pipeline);
    for (int64_t size : micro_batches(layout)) {
      layout.micro_batch = size;
      const ModelCosts* costs = probes_.costs(layout);
      if (costs == nullptr) break;
      const double sample_us = costs->whole(workload.layers).passes_us / static_cast<double>(size);
      work_us_ = std::min(work_us_,
                          sample_us * static_cast<double>(workload.batch) / layout.data() / layout.pipeline);
      bool any_fits = false;
      for (int chunks = given_.interleave;
           chunks <=
           (given_.interleave > 1 ? std::min<int64_t>(given_.interleave, most_chunks) : most_chunks);
           ++chunks) {
        layout.interleave = chunks;
        any_fits |= add_zero_stages(layout, *costs, least);
      }
      // One size past those that fit shows what more room would gain.
      if (!any_fits) break;
    }
    return least;
  }

  bool add_zero_stages(ParallelLayout layout, const ModelCosts& costs, Least& least) {
    const bool is_given = given_.zero_stage() > 0 || layout.size(Group::replica) == 1;
    bool any_fits = false;
    for (int stage = 0; stage <= (is_given ? 0 : 3); ++stage) {
      layout.shard_optimizer = given_.shard_optimizer || stage == 1;
      layout.shard_gradients = given_.shard_gradients || stage == 2;
      layout.fsdp = given_.fsdp || stage == 3;
      const StepEstimate found = estimate(layout, costs, search_.workload, cluster_);
      least.any_us = std::min(least.any_us, found.step_us);
      if (!cluster_.holds(found.tensor_bytes / memory_slack)) continue;
      any_fits = true;
      found_.push_back({layout, found});
      // One that only just fits may turn out not to.
      if (cluster_.holds(found.tensor_bytes * memory_margin))
        least.fitting_us = std::min(least.fitting_us, found.step_us);
    }
    return any_fits;
  }

  const LayoutSearch& search_;
  const ParallelLayout& given_;
  const Cluster& cluster_;
  size_t count_;
  Probes probes_;
  std::vector<LayoutCandidate> found_;
  // The best estimate of each mesh.
  std::multiset<double> mesh_times_;
  // The least time of the passes alone: under the present split, and under the last with fewer context parts.
  double work_us_ = never, least_work_us_ = 0;
};

}  // namespace

LayoutCandidates find_candidates(const LayoutSearch& search, const Cluster& cluster, size_t count) {
  return CandidateFinder(search, cluster, count).find();
}

}  // namespace actorflow
