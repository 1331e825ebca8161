#include "engine/tune/histogram.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace actorflow {
namespace {

constexpr int dropped_bits = 16;
constexpr uint32_t sign_bin = 1 << 15;
constexpr int steps = 255;
// Each end of the range is tried at this many places, each a little nearer to zero than the last.
constexpr int clippings = 100;
constexpr double clipping_ratio = 0.97;

struct Bin {
  /// `edge` is its end that is further from zero.
  double middle, edge, count;
};

// Zero is left out, since every quantization holds it exactly.
std::vector<Bin> filled_bins(const std::vector<int64_t>& counts) {
  std::vector<Bin> bins;
  for (uint32_t bin = 0; bin < counts.size(); ++bin) {
    const uint32_t bits = bin << dropped_bits;
    const auto middle = std::bit_cast<float>(bits | 0x8000U), edge = std::bit_cast<float>(bits | 0xffffU);
    if (counts[bin] != 0 && bin % sign_bin != 0 && std::isfinite(middle))
      bins.push_back({middle, edge, static_cast<double>(counts[bin])});
  }
  return bins;
}

double squared_error(const std::vector<Bin>& bins, double low, double high) {
  const double step = (high - low) / steps, rounding = step * step / 12;
  double sum = 0;
  for (const Bin& bin : bins) {
    const double clipped = bin.middle - std::clamp(bin.middle, low, high);
    sum += bin.count * (clipped * clipped + std::min(rounding, bin.middle * bin.middle));
  }
  return sum;
}

}  // namespace

void Histogram::add(std::span<const float> values) {
  for (float value : values) ++counts_[std::bit_cast<uint32_t>(value) >> dropped_bits];
}

Quantization Histogram::best_quantization() const {
  const std::vector<Bin> bins = filled_bins(counts_);
  double lowest = 0, highest = 0;
  for (const Bin& bin : bins) {
    lowest = std::min(lowest, bin.edge);
    highest = std::max(highest, bin.edge);
  }
  double low = lowest, high = highest, least = squared_error(bins, low, high);
  // The two ends barely affect each other, so each in turn is moved to its best place.
  for (double* end : {&high, &low, &high, &low}) {
    double best = *end;
    *end = end == &high ? highest : lowest;
    for (int tried = 0; tried < clippings; ++tried, *end *= clipping_ratio) {
      if (const double error = squared_error(bins, low, high); error < least) {
        least = error;
        best = *end;
      }
    }
    *end = best;
  }
  const auto scale = static_cast<float>((high - low) / steps);
  if (!std::isnormal(scale)) return {1, 0};
  return {scale, static_cast<int32_t>(std::lround(-low / scale))};
}

}  // namespace actorflow
