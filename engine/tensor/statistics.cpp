#include "engine/tensor/statistics.hpp"

#include <openssl/evp.h>

#include <cmath>
#include <functional>
#include <numeric>

#include "engine/check.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/tensor/gpu.hpp"
#include "engine/tensor/nibbles.hpp"
#include "engine/tensor/padded_strings.hpp"
#include "engine/tensor/small_floats.hpp"
#include "engine/tensor/stored_tile.hpp"
#include "engine/tensor/strings.hpp"
#include "engine/threads/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/tensor/statistics.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/tensor/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace actorflow::HWY_NAMESPACE {
namespace {

// Takes every element to be finite. If one is not, then neither is `squares`.
Statistics summarise_finite(const float* values, int64_t count) {
  V least = splat(values[0]), most = least, sum = hn::Zero(d), squares = sum;
  auto negatives = hn::Zero(integers), positives = negatives;
  for_each_vector(count, [&](int64_t at, auto access) HWY_ATTR {
    const V x = access.load(values + at), bounded = access.load(values + at, values[0]);
    least = hn::Min(least, bounded);
    most = hn::Max(most, bounded);
    sum += x;
    squares = hn::MulAdd(x, x, squares);
    negatives -= hn::BitCast(integers, hn::VecFromMask(d, x < hn::Zero(d)));
    positives -= hn::BitCast(integers, hn::VecFromMask(d, x > hn::Zero(d)));
  });
  return {count,
          hn::ReduceMin(d, least),
          hn::ReduceMax(d, most),
          hn::ReduceSum(d, sum),
          hn::ReduceSum(d, squares),
          hn::ReduceSum(integers, negatives),
          hn::ReduceSum(integers, positives)};
}

}  // namespace
}  // namespace actorflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace actorflow {
namespace {

HWY_EXPORT(summarise_finite);

// Short enough for float32 sums to be accurate, and long enough to hide their reduction.
constexpr int64_t run_length = 2048;
constexpr int64_t runs_per_task = 8;

template <class T>
Statistics summarise_run(const T* values, int64_t count) {
  if constexpr (!std::is_arithmetic_v<T>) {
    float wide[run_length];
    convert_tile({&wide[0], 0}, {values, 0}, 1, count);
    return summarise_run(wide, count);
  } else {
    if constexpr (std::is_same_v<T, float>) {
      const Statistics quick = HWY_DYNAMIC_DISPATCH(summarise_finite)(values, count);
      const bool underflows = quick.squares < 1e-30 && quick.zeros() != count;
      if (std::isfinite(quick.squares) && !underflows) return quick;
    }
    Statistics exact;
    for (int64_t index = 0; index < count; ++index) exact.add(static_cast<double>(values[index]));
    return exact;
  }
}

Tensor string_lengths(const Tensor& strings) {
  Tensor lengths(DType::int64, strings.shape());
  std::ranges::transform(to_strings(strings), lengths.data<int64_t>(), std::ranges::ssize);
  return lengths;
}

Statistics summarise_task(const Tensor& tensor, int64_t task) {
  Statistics total;
  const int64_t first = task * runs_per_task * run_length,
                end = std::min(first + runs_per_task * run_length, tensor.count());
  dispatch<dtypes::numbers | dtypes::halves | dtypes::booleans>(tensor.dtype(), [&]<class T>() {
    for (int64_t at = first; at < end; at += run_length)
      total.add(summarise_run(tensor.data<T>() + at, std::min(run_length, end - at)));
  });
  return total;
}

}  // namespace

void Statistics::add(double value) {
  ++count;
  negatives += value < 0 ? 1 : 0;
  positives += value > 0 ? 1 : 0;
  if (!std::isfinite(value))
    return void(++(std::isnan(value) ? nans : value < 0 ? negative_infinities : positive_infinities));
  min = std::min(min, value);
  max = std::max(max, value);
  sum += value;
  squares += value * value;
}

void Statistics::add(const Statistics& other) {
  count += other.count;
  min = std::min(min, other.min);
  max = std::max(max, other.max);
  sum += other.sum;
  squares += other.squares;
  negatives += other.negatives;
  positives += other.positives;
  nans += other.nans;
  negative_infinities += other.negative_infinities;
  positive_infinities += other.positive_infinities;
}

Statistics statistics_of(const Tensor& tensor) {
  if (dtypes::narrow_integers.contains(tensor.dtype())) return statistics_of(as_bytes(tensor));
  if (dtypes::small_floats.contains(tensor.dtype())) return statistics_of(widen_small_floats(tensor));
  if (tensor.dtype() == DType::string) return statistics_of(string_lengths(tensor));
  if (tensor.stored_count() != tensor.count()) return statistics_of(convert(tensor, {tensor.dtype(), {}}));
  if (is_on_gpu(tensor)) return gpu().statistics(tensor);
  std::vector<Statistics> parts(divide_up(tensor.count(), runs_per_task * run_length));
  parallel_for(std::ssize(parts), 0.15 * runs_per_task * run_length, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) parts[task] = summarise_task(tensor, task);
  });
  Statistics total;
  for (const Statistics& part : parts) total.add(part);
  return total;
}

uint64_t checksum_of(const Tensor& tensor) {
  if (tensor.dtype() == DType::string) return checksum_of(pad_strings(tensor));
  if (is_on_gpu(tensor)) return gpu().checksum(tensor);
  uint64_t sum = 0;
  dispatch_size(size_of(tensor.dtype()), [&]<class T>() {
    const auto* words = reinterpret_cast<const T*>(tensor.bytes());
    sum = std::reduce(words, words + tensor.stored_count(), uint64_t{0}, std::plus<uint64_t>());
  });
  return sum;
}

std::string md5_of(const Tensor& tensor) {
  if (tensor.dtype() == DType::string) return md5_of(pad_strings(tensor));
  std::array<unsigned char, 16> digest{};
  check(EVP_Digest(tensor.bytes(), tensor.byte_size(), digest.data(), nullptr, EVP_md5(), nullptr) == 1,
        "this machine's OpenSSL does not offer md5");
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace actorflow
#endif
