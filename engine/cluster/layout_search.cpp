#include "engine/cluster/layout_search.hpp"

#include <algorithm>
#include <limits>

#include "engine/check.hpp"
#include "engine/cluster/layout_candidates.hpp"

namespace actorflow {
namespace {

// A layout must promise to be faster by more than this to be worth a plan.
constexpr double least_gain = 1.01;
// Until the plans have had so many nodes in all, every candidate that is near the best gets one.
constexpr size_t cheap_nodes = 20'000;
constexpr double near_the_best = 1.1;

// Plans the candidates in the order of their estimates, until none that is left can change the ranking.
class Searcher {
 public:
  Searcher(const LayoutSearch& search, const Cluster& cluster, size_t count)
      : search_(search), cluster_(cluster), count_(count) {}

  std::vector<Prediction> run() && {
    const LayoutCandidates candidates = find_candidates(search_, cluster_, count_);
    refusal_ = candidates.refusal;
    for (size_t left = candidates.list.size(), plans = candidates.plans;
         const LayoutCandidate& candidate : candidates.list) {
      --left;
      if (!may_count(candidate)) continue;
      plan(candidate);
      if (search_.progress) search_.progress(++plans, left, winners_.empty() ? nullptr : &winners_[0].second);
    }
    check(!winners_.empty() || nodes_ > 0 || refusal_.empty(), "no layout works: {}", refusal_);
    check(
        !winners_.empty(),
        "the model does not fit in {} GiB a device under any layout of {} ranks that a batch of {} can feed",
        cluster_.device.memory_gib, search_.given.ranks, search_.workload.batch);
    std::vector<Prediction> best;
    for (auto& [mesh, prediction] : std::span(winners_).first(std::min(count_, winners_.size())))
      best.push_back(std::move(prediction));
    return best;
  }

 private:
  using Mesh = std::array<int, 4>;
  using Winner = std::pair<Mesh, Prediction>;

  bool may_count(const LayoutCandidate& candidate) const {
    const ParallelLayout& layout = candidate.layout;
    if (refused_.contains({candidate.mesh(), layout.interleave, layout.sequence_parallel})) return false;
    const auto missed = missed_bytes_.find({candidate.mesh(), layout.zero_stage()});
    if (missed != missed_bytes_.end() && !cluster_.holds(candidate.estimate.tensor_bytes + missed->second))
      return false;
    // A second layout of one mesh is only planned for the first place.
    const size_t place = std::ranges::count(winners_, candidate.mesh(), &Winner::first) == 0 ? count_ : 1;
    if (winners_.size() < place) return true;
    const double estimate_ms = candidate.estimate.step_us / 1e3, bar_ms = winners_[place - 1].second.step_ms;
    return nodes_ < cheap_nodes ? estimate_ms < near_the_best * bar_ms
                                : estimate_ms * least_ratio_ * least_gain < bar_ms;
  }

  void plan(const LayoutCandidate& candidate) {
    const ParallelLayout& layout = candidate.layout;
    try {
      const StepWork work(search_.sketch(layout, search_.workload), layout, search_.workload);
      for (int stage = 0; stage < layout.pipeline; ++stage) nodes_ += work.of(stage).nodes.size();
      note(candidate, predict(work, cluster_, search_.scenario));
    } catch (const Error& error) {
      refused_.emplace(candidate.mesh(), layout.interleave, layout.sequence_parallel);
      if (refusal_.empty()) refusal_ = error.what();
    }
  }

  void note(const LayoutCandidate& candidate, Prediction prediction) {
    least_ratio_ = std::min(least_ratio_, prediction.step_ms * 1e3 / candidate.estimate.step_us);
    if (!prediction.fits()) {
      missed_bytes_[{candidate.mesh(), candidate.layout.zero_stage()}] =
          static_cast<double>(prediction.peak_memory_bytes()) - candidate.estimate.tensor_bytes;
      return;
    }
    const auto rival = std::ranges::find(winners_, candidate.mesh(), &Winner::first);
    if (rival == winners_.end()) {
      winners_.emplace_back(candidate.mesh(), std::move(prediction));
    } else if (prediction.step_ms < rival->second.step_ms) {
      rival->second = std::move(prediction);
    }
    std::ranges::stable_sort(winners_, {}, [](const Winner& winner) { return winner.second.step_ms; });
  }

  const LayoutSearch& search_;
  const Cluster& cluster_;
  size_t count_, nodes_ = 0;
  // The best of each mesh, the fastest first.
  std::vector<Winner> winners_;
  // The least that a prediction has been, as a multiple of its estimate.
  double least_ratio_ = std::numeric_limits<double>::infinity();
  // By mesh and ZeRO stage, how much an estimate of memory left out where a layout did not fit.
  std::map<std::pair<Mesh, int>, double> missed_bytes_;
  // Meshes with their interleaving and sequence parallelism.
  std::set<std::tuple<Mesh, int, bool>> refused_;
  std::string refusal_;
};

}  // namespace

std::vector<Prediction> search_layouts(const LayoutSearch& search, const Cluster& cluster, size_t count) {
  check(count >= 1, "a search must be asked for at least one layout");
  // The flags that others depend on are the search's to choose.
  ParallelLayout given = search.given;
  if (given.pipeline == 1) given.interleave = 1;
  if (given.tensor == 1) given.sequence_parallel = false;
  given.validate(static_cast<int>(search.workload.layers));
  cluster.validate();
  return Searcher(search, cluster, count).run();
}

}  // namespace actorflow
