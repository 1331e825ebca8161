#include "engine/dump/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "engine/check.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

constexpr int64_t chunk_length = 4096;

bool is_real(DType dtype) { return (dtypes::floats | dtypes::halves).contains(dtype); }

constexpr double quantized_tolerance = 0.2, max_jump = 2, max_gathered = 5, share_for_constants = 0.1;

double tolerance_of(DType precision) {
  return precision == DType::bfloat16  ? 1e-1
         : precision == DType::float16 ? 2e-2
         : precision == DType::float32 ? 1e-4
                                       : 1e-9;
}

DType precision_of(const Entry& entry) {
  return coarser(entry.precision, coarser(entry.record.port->dtype, entry.record.stored.dtype));
}

// Room for the rounding of some layers. A deep model gathers more, but gradually, where a fault is a jump.
double default_tolerance(double base, double drift) {
  return std::clamp(max_jump * drift, base, max_gathered * base);
}

// A mask is a number so low that a softmax gives it nothing. Exporters write their type's lowest, or -1e9. In
// fp16 that becomes minus infinity, and converters clamp it to -65504 or -10000.
bool are_masks(double p, double q) {
  constexpr double lowest = -1e38, huge = -1e8, least_clamped = -7e4, most_clamped = -9e3;
  if (!(p <= most_clamped && q <= most_clamped)) return false;
  const auto [low, high] = std::minmax(p, q);
  const bool is_clamp = high == -65504 || high == -10000;
  return high < lowest || (std::isinf(low) ? high <= huge || is_clamp : low <= huge && high >= least_clamped);
}

double ratio(double error, double scale) { return error == 0 ? 0 : error / scale; }

Tensor slice_of(const Tensor& tensor, int64_t first, int64_t count) {
  return {tensor.form(), {count}, tensor.bytes() + first * size_of(tensor.dtype())};
}

class Comparison {
 public:
  Comparison(const Entry& a, const Entry& b, Source source, std::optional<double> tolerance)
      : a_(a),
        b_(b),
        is_given_(!tolerance && (source == Source::constant || source == Source::input)),
        may_be_dequantized_(is_given_ && source == Source::constant && a.is_quantized != b.is_quantized &&
                            !a.record.place.empty() && !b.record.place.empty()),
        is_computed_(source == Source::computed),
        tolerance_(tolerance) {}

  Difference run(double drift) {
    const Tensor x = a_.has_file() ? a_.load() : Tensor(), y = b_.has_file() ? b_.load() : Tensor();
    const Side p = side_of(a_, x), q = side_of(b_, y);
    const DType stored = coarser(p.stored, q.stored);
    const DType precision = is_given_ ? stored : coarser(stored, coarser(a_.precision, b_.precision));
    // Two quantised models part by a level here and there, in their integers too.
    const bool is_quantized = is_computed_ && (a_.is_quantized || b_.is_quantized) &&
                              p.stored != DType::int64 && p.stored != DType::boolean;
    const double base = is_quantized                             ? quantized_tolerance
                        : is_real(p.stored) || is_real(q.stored) ? tolerance_of(precision)
                                                                 : 0;
    result_.tolerance = tolerance_.value_or(default_tolerance(base, drift));
    const bool holds_like_elements =
        (a_.record.is_sample && !a_.record.is_logical ? a_.record.stored.layout : Layout()) ==
        (b_.record.is_sample && !b_.record.is_logical ? b_.record.stored.layout : Layout());
    if (p.shape != q.shape) {
      result_.reason = fmt::format("the shapes are {} and {}", p.shape, q.shape);
      result_.is_mismatched = true;
    } else if (x && y && holds_like_elements) {
      // What the model is given differs only by how it is stored.
      const bool rounds = is_given_ && is_real(p.stored) && is_real(q.stored);
      if (is_given_) result_.tolerance = 0;
      compare_elements(x, y, rounds ? std::optional(stored) : std::nullopt);
      if (rounds && is_converted()) excuse_conversion(stored);
      if (result_.reason.empty() && a_.record.is_sample && a_.record.statistics && b_.record.statistics &&
          !is_given_)
        compare_statistics(*a_.record.statistics, *b_.record.statistics);
    } else {
      compare_statistics(statistics_for(a_, x), statistics_for(b_, y));
      if (result_.reason.empty() && p.stored == q.stored && (is_given_ || result_.tolerance == 0) &&
          (digests_differ() || checksums_differ(x, y, p.stored)))
        result_.reason = "the bits differ";
    }
    // A quantiser keeps the name of a bias, which it has rounded to whole multiples of a scale.
    if (may_be_dequantized_ && is_real(p.stored) && is_real(q.stored))
      allow(std::max(result_.tolerance, share_for_constants * quantized_tolerance));
    return result_;
  }

 private:
  struct Side {
    Shape shape;
    DType stored;
  };

  // A plain file speaks for itself.
  static Side side_of(const Entry& entry, const Tensor& tensor) {
    const Record& record = entry.record;
    if (record.place.empty()) return {tensor.shape(), tensor.dtype()};
    const DType declared = record.port->dtype;
    return {tensor && !record.is_sample ? tensor.shape() : record.shape,
            is_real(declared) ? coarser(declared, record.stored.dtype) : declared};
  }

  bool is_converted() const {
    return !a_.record.place.empty() && !b_.record.place.empty() &&
           a_.record.port->dtype != b_.record.port->dtype;
  }

  // A tool that converts a file to fp16 raises its tiniest numbers to 1e-7, and what is then folded
  // into a constant is rounded once more.
  void excuse_conversion(DType dtype) {
    constexpr double tiny = 2e-7;
    if (result_.max_error < tiny) result_.relative_error = 0;
    allow(share_for_constants * tolerance_of(dtype));
  }

  void allow(double tolerance) {
    result_.tolerance = tolerance;
    if (!result_.is_mismatched && result_.relative_error <= result_.tolerance) result_.reason.clear();
  }

  static Statistics statistics_for(const Entry& entry, const Tensor& tensor) {
    if (entry.record.statistics) return *entry.record.statistics;
    check(tensor && !entry.record.is_sample,
          "'{}' has too little of tensor '{}' to compare it with the other dump's", entry.folder.string(),
          entry.record.port->tensor);
    return statistics_of(tensor);
  }

  void compare_elements(const Tensor& x, const Tensor& y, std::optional<DType> rounding) {
    const int64_t count = std::min(x.count(), y.count());
    if (x.dtype() == DType::string || y.dtype() == DType::string) {
      if (!identical(slice_of(x, 0, count), slice_of(y, 0, count))) result_.reason = "the values differ";
      return;
    }
    const auto reals = [&](const Tensor& part) { return to_reals(rounding ? cast(part, *rounding) : part); };
    long double errors = 0, squares_a = 0, squares_b = 0;
    int64_t misplaced = 0;
    for (int64_t first = 0; first < count; first += chunk_length) {
      const int64_t length = std::min(chunk_length, count - first);
      const auto p = reals(slice_of(x, first, length)), q = reals(slice_of(y, first, length));
      for (int64_t i = 0; i < length; ++i) {
        if (are_masks(p[i], q[i])) continue;
        if (std::isfinite(p[i]) && std::isfinite(q[i])) {
          const long double u = p[i], v = q[i];
          errors += (u - v) * (u - v);
          squares_a += u * u;
          squares_b += v * v;
          result_.max_error = std::max(result_.max_error, std::abs(p[i] - q[i]));
          result_.magnitude = std::max(result_.magnitude, std::abs(p[i]));
          continue;
        }
        result_.nans_a += std::isnan(p[i]) ? 1 : 0;
        result_.nans_b += std::isnan(q[i]) ? 1 : 0;
        misplaced += p[i] == q[i] || (std::isnan(p[i]) && std::isnan(q[i])) ? 0 : 1;
      }
    }
    result_.relative_error =
        errors == 0 ? 0 : static_cast<double>(std::sqrt(errors / std::max(squares_a, squares_b)));
    judge(misplaced != 0);
    // A double cannot tell the largest integers apart.
    if (result_.reason.empty() && result_.tolerance == 0 && !is_real(x.dtype()) && x.dtype() == y.dtype() &&
        count != 0 && std::memcmp(x.bytes(), y.bytes(), count * size_of(x.dtype())) != 0)
      result_.reason = "the values differ";
  }

  void compare_statistics(const Statistics& p, const Statistics& q) {
    result_.nans_a = p.nans;
    result_.nans_b = q.nans;
    // Masks that are written differently swamp all the sums.
    const double low_a = p.negative_infinities != 0 ? -INFINITY : p.min,
                 low_b = q.negative_infinities != 0 ? -INFINITY : q.min;
    if ((low_a != low_b || p.negative_infinities != q.negative_infinities) && are_masks(low_a, low_b)) return;
    if (p.min <= p.max && q.min <= q.max) {
      const double norm_a = std::sqrt(p.squares), norm_b = std::sqrt(q.squares),
                   norm = std::max(norm_a, norm_b);
      result_.max_error = std::max(std::abs(p.max - q.max), std::abs(p.min - q.min));
      result_.magnitude = std::max(-p.min, p.max);
      const double shift = std::abs(p.sum - q.sum) / std::sqrt(static_cast<double>(p.count));
      // None of the three can exceed the L2 norm of the difference.
      result_.relative_error = ratio(std::max({result_.max_error, shift, std::abs(norm_a - norm_b)}), norm);
    }
    judge(p.nans != q.nans || p.negative_infinities != q.negative_infinities ||
          p.positive_infinities != q.positive_infinities);
  }

  bool digests_differ() const {
    const Record &p = a_.record, &q = b_.record;
    return p.written_form() == q.written_form() && !p.md5.empty() && !q.md5.empty() && p.md5 != q.md5;
  }

  bool checksums_differ(const Tensor& x, const Tensor& y, DType stored) const {
    const auto checksum = [&](const Record& record, const Tensor& tensor) {
      return tensor && !record.is_sample ? checksum_of(cast(tensor, stored)) : record.checksum;
    };
    const auto p = checksum(a_.record, x), q = checksum(b_.record, y);
    return p && q && p != q;
  }

  void judge(bool non_finites_differ) {
    result_.is_mismatched = non_finites_differ;
    if (non_finites_differ) {
      result_.reason = "the NaNs or infinities differ";
    } else if (result_.relative_error > result_.tolerance) {
      result_.reason = "the values differ";
    }
  }

  const Entry &a_, &b_;
  bool is_given_, may_be_dequantized_, is_computed_;
  std::optional<double> tolerance_;
  Difference result_;
};

}  // namespace

Difference compare(const Entry& a, const Entry& b, Source source, std::optional<double> tolerance,
                   double drift) {
  return Comparison(a, b, source, tolerance).run(drift);
}

// Two models that quantise alike round alike, except where a number lies between two levels.
double node_tolerance(const Entry& a, const Entry& b) {
  const double of_floats = tolerance_of(coarser(precision_of(a), precision_of(b)));
  if (a.is_quantized != b.is_quantized) return quantized_tolerance;
  return a.is_quantized ? std::max(of_floats, tolerance_of(DType::float16)) : of_floats;
}

double most_gathered_error(const Entry& a, const Entry& b) {
  return max_gathered * (a.is_quantized || b.is_quantized ? quantized_tolerance : node_tolerance(a, b));
}

}  // namespace actorflow
