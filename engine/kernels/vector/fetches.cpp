#include "engine/kernels/vector/fetches.hpp"

#include <utility>

#include "engine/tensor/shape.hpp"

namespace actorflow {
namespace {

constexpr int64_t line_floats = 16;
// More would push what is in use out of the second-level cache.
constexpr int64_t max_lines = 6 << 10;

}  // namespace

Fetches& Fetches::fresh() {
  thread_local Fetches fetches;
  fetches.lines_.resize(max_lines + 2);
  fetches.count_ = 0;
  return fetches;
}

Fetches& Fetches::add(const float* data, int64_t rows, int64_t stride, int64_t columns) {
  if (stride == columns) columns *= std::exchange(rows, 1);
  const float** next = lines_.data() + count_;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t count = std::min(divide_up(columns, line_floats), lines_.data() + max_lines - next);
    for (int64_t line = 0; line < count; ++line) *next++ = data + row * stride + line * line_floats;
  }
  count_ = next - lines_.data();
  return *this;
}

Fetches::Cursor Fetches::over(int64_t ticks) {
  const float** last = lines_.data() + count_;
  // A loop that is through the list keeps fetching the list's own end, which is at hand.
  last[0] = last[1] = reinterpret_cast<const float*>(last);
  return {lines_.data(), last, count_ > ticks ? 2 : 1};
}

}  // namespace actorflow
