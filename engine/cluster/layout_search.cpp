#include "engine/cluster/layout_search.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/cluster/step_work.hpp"

namespace actorflow {
namespace {

std::vector<int> choices(int given, int ranks, int most) {
  if (given > 1) return {given};
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= std::min(ranks, most); ++divisor) {
    if (ranks % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

class Searcher {
 public:
  Searcher(const LayoutSearch& search, const Cluster& cluster) : search_(search), cluster_(cluster) {}

  void try_all() {
    ParallelLayout layout = search_.given;
    const int per_host = Hosts(cluster_, layout.ranks, layout.devices_per_host).devices_per_host();
    for (int tensor : choices(search_.given.tensor, layout.ranks / search_.given.pipeline, per_host)) {
      layout.tensor = tensor;
      try {
        for (int stages : choices(search_.given.pipeline, layout.ranks / tensor, layout.ranks)) {
          layout.pipeline = stages;
          try_split(layout);
        }
      } catch (const Error& error) {
        // A model that cannot be cut into so many stages cannot be cut into more.
        if (refusal_.empty()) refusal_ = error.what();
      }
    }
  }

  // Micro-batches are compared on one plan, so the winners are planned again for their own.
  std::vector<Prediction> best(size_t count) {
    std::vector<Prediction> winners;
    std::ranges::stable_sort(found_, {}, &Prediction::step_ms);
    for (auto next = found_.begin(); next != found_.end() && winners.size() < count; ++next) {
      const bool is_own = next->layout.micro_batch == micro_batches(next->layout).front();
      Prediction exact = is_own ? *next : predicted(search_.sketch(next->layout), next->layout);
      if (exact.fits()) winners.push_back(std::move(exact));
    }
    std::ranges::stable_sort(winners, {}, &Prediction::step_ms);
    check(!winners.empty() || has_planned_ || refusal_.empty(), "no layout works: {}", refusal_);
    check(!winners.empty(), "the model does not fit in {} GiB a device under any layout of {} ranks",
          cluster_.device.memory_gib, search_.given.ranks);
    return winners;
  }

 private:
  void try_split(ParallelLayout layout) {
    const double least_bytes = search_.least_bytes / layout.size(Group::model);
    if (layout.data() > search_.batch || least_bytes > static_cast<double>(cluster_.memory_bytes())) return;
    for (bool shards : {false, true}) {
      if (shards != search_.given.shard_optimizer && (!shards || layout.data() == 1)) continue;
      layout.shard_optimizer = shards;
      layout.recompute = search_.given.recompute;
      // Recomputing only pays where it makes room for a larger micro-batch.
      if (all_micro_batches_fit(layout) || layout.recompute) continue;
      layout.recompute = true;
      all_micro_batches_fit(layout);
    }
  }

  std::vector<int64_t> micro_batches(const ParallelLayout& layout) const {
    const int64_t share = divide_up(search_.batch, layout.data());
    if (search_.given.micro_batch > 0) return {std::min(search_.given.micro_batch, share)};
    std::vector<int64_t> sizes;
    for (int64_t size = 1; size < share; size *= 2) sizes.push_back(size);
    sizes.push_back(share);
    return sizes;
  }

  // Keeps the fastest of those that do.
  bool all_micro_batches_fit(ParallelLayout layout) {
    const auto sizes = micro_batches(layout);
    layout.micro_batch = sizes.front();
    const std::vector<Graph> stages = search_.sketch(layout);
    has_planned_ = true;
    for (int64_t size : sizes) {
      layout.micro_batch = size;
      Prediction prediction = predicted(stages, layout);
      if (!prediction.fits()) return false;
      if (size == sizes.front()) {
        found_.push_back(std::move(prediction));
      } else if (prediction.step_ms < found_.back().step_ms) {
        found_.back() = std::move(prediction);
      }
    }
    return true;
  }

  Prediction predicted(const std::vector<Graph>& stages, const ParallelLayout& layout) const {
    return predict(StepWork(stages, layout, search_.batch, search_.precision), cluster_);
  }

  const LayoutSearch& search_;
  const Cluster& cluster_;
  std::vector<Prediction> found_;
  std::string refusal_;
  bool has_planned_ = false;
};

}  // namespace

std::vector<Prediction> search_layouts(const LayoutSearch& search, const Cluster& cluster, size_t count) {
  check(count >= 1, "a search must be asked for at least one layout");
  search.given.validate();
  Searcher searcher(search, cluster);
  searcher.try_all();
  return searcher.best(count);
}

}  // namespace actorflow
