// The depth is taken in strips. With X a strip's inputs and R the error of the results so far, its weights'
// errors e should minimise |R + X e|^2 + damping |e|^2. With L L' = X' X + damping, that is |L' e + y|^2 for
// y = inverse(L) X' R. L' is triangular, so the weights are rounded from the last to the first.
#include "engine/tune/error_feedback.hpp"

#include <cmath>
#include <vector>

#include "engine/ops/elementwise.hpp"

namespace actorflow {
namespace {

constexpr int64_t strip_size = 64;
// As a part of the inputs' mean square. It grows where the rows are few for the depth, since the weights
// would otherwise be fitted to those rows alone.
constexpr double least_damping = 0.005, damping_per_depth = 0.05;

// L, row-major. Where the inputs are all zero it is the identity, which feeds nothing back.
std::vector<float> cholesky_factor(Matrix<const float> inputs, int64_t rows, int64_t size, double damping) {
  std::vector<float> storage(size * size);
  const Matrix<float> factor{storage.data(), size};
  if (rows > 0) multiply<float>({size, size, rows, inputs.transposed(), inputs, factor});
  double trace = 0;
  for (int64_t i = 0; i < size; ++i) trace += factor(i, i);
  const double added =
      std::isnormal(static_cast<float>(trace)) ? damping * trace / static_cast<double>(size) : 1;
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      double sum = factor(i, j);
      for (int64_t k = 0; k < j; ++k) sum -= double{factor(i, k)} * factor(j, k);
      factor(i, j) = static_cast<float>(i == j ? std::sqrt(std::max(sum, 0.0) + added) : sum / factor(j, j));
    }
  }
  return storage;
}

void add_scaled(float* to, const float* from, float factor, int64_t count) {
  vector_loop(count, [=](int64_t i) { to[i] += factor * from[i]; });
}

// Takes X' R in `feedback`, and leaves the weights' errors there.
void round_strip(const LayerRounding& layer, int64_t first, int64_t size, Matrix<const float> factor,
                 Matrix<float> feedback) {
  const int64_t channels = layer.channels;
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = 0; j < i; ++j)
      add_scaled(&feedback(i, 0), &feedback(j, 0), -factor(i, j) / factor(j, j), channels);
  }
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t channel = 0; channel < channels; ++channel) feedback(i, channel) /= factor(i, i);
  }
  for (int64_t i = size - 1; i >= 0; --i) {
    const int64_t place = first + i, block = place / layer.block_size;
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float weight = layer.weights(place, channel), scale = layer.scales(block, channel);
      const float wanted = weight + feedback(i, channel) / factor(i, i);
      const float level = std::clamp(std::rint((std::isfinite(wanted) ? wanted : weight) / scale),
                                     -largest_level, largest_level);
      layer.levels(place, channel) = static_cast<int8_t>(level);
      feedback(i, channel) = weight - level * scale;
    }
    for (int64_t j = 0; j < i; ++j) add_scaled(&feedback(j, 0), &feedback(i, 0), factor(i, j), channels);
  }
}

}  // namespace

void round_with_feedback(const LayerRounding& layer) {
  const int64_t rows = layer.rows, channels = layer.channels;
  const double damping = least_damping + damping_per_depth * static_cast<double>(layer.depth) /
                                             static_cast<double>(std::max<int64_t>(rows, 1));
  std::vector<float> result_errors(rows * channels);
  for (int64_t first = 0; first < layer.depth; first += strip_size) {
    const int64_t size = std::min(strip_size, layer.depth - first);
    const Matrix<const float> inputs = rows > 0 ? layer.inputs.from(0, first) : layer.inputs;
    std::vector<float> feedback(size * channels);
    if (rows > 0 && first > 0)
      multiply<float>({size,
                       channels,
                       rows,
                       inputs.transposed(),
                       {result_errors.data(), channels},
                       {feedback.data(), channels}});
    round_strip(layer, first, size, {cholesky_factor(inputs, rows, size, damping).data(), size},
                {feedback.data(), channels});
    if (rows > 0 && first + size < layer.depth)
      multiply<float>({rows,
                       channels,
                       size,
                       inputs,
                       {feedback.data(), channels},
                       {result_errors.data(), channels},
                       true});
  }
}

}  // namespace actorflow
