#include "engine/ops/lines.hpp"

#include <algorithm>

#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

// Strided lines are gathered this many at a time, so that whole cache lines are read.
constexpr int64_t bundle_width = 16;

struct LineMatrix {
  std::byte* data;
  int64_t row_stride, column_stride;
};

void copy_matrix(LineMatrix to, LineMatrix from, int64_t rows, int64_t columns, int64_t element_size) {
  dispatch_size(element_size, [&]<class T>() {
    for (int64_t row = 0; row < rows; ++row) {
      T* target = reinterpret_cast<T*>(to.data) + row * to.row_stride;
      const T* source = reinterpret_cast<const T*>(from.data) + row * from.row_stride;
      for (int64_t column = 0; column < columns; ++column)
        target[column * to.column_stride] = source[column * from.column_stride];
    }
  });
}

// Contiguous copies of a few neighbouring lines of a tensor.
class Bundle {
 public:
  Bundle(const Tensor& tensor, int64_t length, int64_t inner)
      : data_(tensor.bytes()),
        element_size_(size_of(tensor.dtype())),
        length_(length),
        inner_(inner),
        lines_(std::make_unique_for_overwrite<std::byte[]>(std::min(bundle_width, inner) * length *
                                                           element_size_)) {}

  std::byte* line(int64_t index) const { return lines_.get() + index * length_ * element_size_; }
  void load(int64_t outer, int64_t first, int64_t width) const {
    copy_matrix({line(0), 1, length_}, place(outer, first), length_, width, element_size_);
  }
  void store(int64_t outer, int64_t first, int64_t width) const {
    copy_matrix(place(outer, first), {line(0), 1, length_}, length_, width, element_size_);
  }

 private:
  LineMatrix place(int64_t outer, int64_t first) const {
    return {data_ + (outer * length_ * inner_ + first) * element_size_, inner_, 1};
  }

  std::byte* data_;
  int64_t element_size_, length_, inner_;
  std::unique_ptr<std::byte[]> lines_;
};

}  // namespace

void map_untyped_lines(const Tensor& output, const Tensor& input, AxisSplit split, double element_ns,
                       const std::function<void(void*, const void*)>& line) {
  if (output.count() == 0) return;
  const double line_ns = 5 + element_ns * split.size;
  if (split.inner == 1) {
    const int64_t to_bytes = output.byte_size() / split.outer, from_bytes = input.byte_size() / split.outer;
    return parallel_for(split.outer, line_ns, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        line(output.bytes() + i * to_bytes, input.bytes() + i * from_bytes);
    });
  }
  const int64_t bundles = divide_up(split.inner, bundle_width);
  parallel_for(split.outer * bundles, bundle_width * (line_ns + split.size), [&](int64_t begin, int64_t end) {
    const Bundle from(input, split.size, split.inner);
    const Bundle to(output, output.count() / (split.outer * split.inner), split.inner);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t outer = item / bundles, first = item % bundles * bundle_width;
      const int64_t width = std::min(bundle_width, split.inner - first);
      from.load(outer, first, width);
      for (int64_t i = 0; i < width; ++i) line(to.line(i), from.line(i));
      to.store(outer, first, width);
    }
  });
}

}  // namespace actorflow
