// The tree ensembles of ai.onnx.ml. This kernel takes one row down one tree at a time.
#include <algorithm>
#include <cmath>

#include "engine/check.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/tree_ensemble.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

constexpr double tree_ns = 30;

template <class T>
void collect_votes(const Forest& forest, Aggregate aggregate, const T* features, std::span<T> votes) {
  const bool adds = aggregate == Aggregate::sum || aggregate == Aggregate::average;
  // To fmin and fmax, NaN is no value at all.
  std::ranges::fill(votes, adds ? 0 : NAN);
  for (Forest::Link link : forest.roots) {
    while (link >= 0) {
      const Forest::Branch& branch = forest.branches[link];
      link = branch.passes(features[branch.feature]) ? branch.if_true : branch.if_false;
    }
    for (const auto [target, given] : forest.leaves[~link]) {
      const T weight = static_cast<T>(given), before = votes[target];
      votes[target] = adds                          ? before + weight
                      : aggregate == Aggregate::min ? std::fmin(before, weight)
                                                    : std::fmax(before, weight);
    }
  }
  if (!adds) std::ranges::replace_if(votes, [](T vote) { return std::isnan(vote); }, 0);
}

Compute prepare_trees(const Operands& node) {
  const auto forest = std::make_shared<const Forest>(node.attributes());
  return [forest, scoring = TreeScoring(node.attributes(), *forest), dtype = tree_dtype(node),
          aggregate = tree_aggregate(node.attributes())](const Call& call) {
    const Tensor input = scoring.features(call, dtype);
    dispatch<dtypes::floats>(dtype, [&]<class T>() {
      parallel_for(call.output().shape()[0], tree_ns * forest->roots.size(), [&](int64_t begin, int64_t end) {
        std::vector<T> votes(scoring.targets());
        for (int64_t row = begin; row < end; ++row) {
          collect_votes<T>(*forest, aggregate, input.data<T>() + row * input.shape().back(), votes);
          scoring.finish<T>(call, row, votes);
        }
      });
    });
  };
}

void regressor_shapes(Site& site) {
  check(!site.attributes().has("class_ids"), "it has a classifier's attributes");
  site.set_dims(0, {row_count(site), tree_targets(site.attributes())});
}

void classifier_shapes(Site& site) {
  check(site.attributes().has("class_ids"), "attribute 'class_ids' is missing");
  set_classifier_dims(site, tree_targets(site.attributes()));
}

const OperatorFamily family{"Classical models",
                            {
                                {.name = "ai.onnx.ml::TreeEnsemble",
                                 .dtypes = dtypes::floats,
                                 .shapes = regressor_shapes,
                                 .prepare = prepare_trees},
                                {.name = "ai.onnx.ml::TreeEnsembleRegressor",
                                 .dtypes = feature_dtypes,
                                 .types = rules::yields(DType::float32),
                                 .shapes = regressor_shapes,
                                 .prepare = prepare_trees},
                                {.name = "ai.onnx.ml::TreeEnsembleClassifier",
                                 .outputs = {1, 2},
                                 .dtypes = feature_dtypes,
                                 .types = classifier_types,
                                 .shapes = classifier_shapes,
                                 .prepare = prepare_trees},
                            }};

}  // namespace
}  // namespace actorflow
