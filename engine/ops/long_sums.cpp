#include "engine/ops/long_sums.hpp"

#include <unordered_map>

#include "engine/ops/elementwise.hpp"

namespace actorflow {
namespace {

template <class Sum, class Term>
void add_row(Sum* sums, const Term* terms, int64_t count) {
  vector_loop(count, [=](int64_t i) { sums[i] = static_cast<Sum>(sums[i] + terms[i]); });
}

struct PairwiseSum {
  void operator()(int64_t first, int64_t end, Matrix<float> sums) const {
    if (end - first <= stretch) return sum(first, end, sums);
    const int64_t middle = first + divide_up(end - first, stretch) / 2 * stretch;
    (*this)(first, middle, sums);
    const Tensor rest(DType::float32, {rows, columns});
    (*this)(middle, end, {rest.data<float>(), columns});
    for (int64_t row = 0; row < rows; ++row)
      add_row(&sums(row, 0), rest.data<float>() + row * columns, columns);
  }

  int64_t rows, columns, stretch;
  const SumStretch& sum;
};

}  // namespace

void sum_pairwise(Matrix<float> result, int64_t rows, int64_t columns, int64_t terms, int64_t stretch,
                  const SumStretch& sum) {
  PairwiseSum{rows, columns, stretch, sum}(0, terms, result);
}

// Few rows can have more than a stretch of terms. Those few sum the rest in float64.
template <class T>
void add_to_rows(T* table, const T* terms, int64_t width, std::span<const int64_t> positions, int64_t begin,
                 int64_t end) {
  std::vector<uint16_t> counts(std::ssize(positions) > max_plain_terms ? end - begin : 0);
  std::unordered_map<int64_t, std::vector<double>> rests;
  for (int64_t index = 0; index < std::ssize(positions); ++index) {
    const int64_t row = positions[index];
    if (row < begin || row >= end) continue;
    if (counts.empty() || counts[row - begin] < stretch_terms) {
      add_row(table + row * width, terms + index * width, width);
      if (!counts.empty()) ++counts[row - begin];
    } else {
      add_row(rests.try_emplace(row, width).first->second.data(), terms + index * width, width);
    }
  }
  for (const auto& [row, rest] : rests) add_row(table + row * width, rest.data(), width);
}

template void add_to_rows(float*, const float*, int64_t, std::span<const int64_t>, int64_t, int64_t);
template void add_to_rows(double*, const double*, int64_t, std::span<const int64_t>, int64_t, int64_t);

}  // namespace actorflow
