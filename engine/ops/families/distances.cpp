// ONNX Runtime's CDist: the distance between each row of one matrix and each row of another.
#include <cmath>

#include "engine/check.hpp"
#include "engine/ops/feature_products.hpp"
#include "engine/ops/operator.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

void distance_shapes(Site& site) {
  const Dims a = site.dims(0), b = site.dims(1);
  check(a.size() == 2 && b.size() == 2 && may_equal(a[1], b[1]),
        "it takes two matrices with as many columns");
  site.set_dims(0, {a[0], b[0]});
}

// Calls `body(row, distances)` with the room for each row's results.
template <class T, class Body>
void for_each_row(const Call& call, const Body& body) {
  const Tensor &rows = call.input(0), &output = call.output();
  const bool takes_root = call.attributes().choice("metric", {"sqeuclidean", "euclidean"}) == 1;
  parallel_for(rows.shape()[0], 0.1 * call.input(1).count(), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const std::span distances = output.values<T>().subspan(row * output.shape()[1], output.shape()[1]);
      body(rows.data<T>() + row * rows.shape()[1], distances);
      for (T& distance : distances.first(takes_root ? distances.size() : 0)) distance = std::sqrt(distance);
    }
  });
}

void measure_distances(const Call& call) {
  const Tensor& points = call.input(1);
  if (points.dtype() == DType::float64) {
    return for_each_row<double>(call, [&](const double* row, std::span<double> distances) {
      const double* point = points.data<double>();
      for (double& distance : distances) {
        distance = 0;
        for (double x : std::span(row, points.shape()[1])) distance += std::pow(x - *point++, 2);
      }
    });
  }
  const SupportVectors packed(points.values<float>(), points.shape()[0],
                              {SupportVectors::Function::squared_distance});
  for_each_row<float>(
      call, [&](const float* row, std::span<float> distances) { packed.compare(row, distances.data()); });
}

const OperatorFamily family{
    "Classical models",
    {
        {.name = "com.microsoft::CDist",
         .inputs = {2},
         .types = rules::same_dtypes,
         .shapes = distance_shapes,
         .compute = measure_distances,
         .work = [](const Site& site) { return 3 * site.output().nominal_count() * site.dims(0)[1].size(); }},
    }};

}  // namespace
}  // namespace actorflow
