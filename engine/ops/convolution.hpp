#pragma once

#include <functional>

#include "engine/ops/call.hpp"
#include "engine/ops/gemm.hpp"
#include "engine/ops/site.hpp"
#include "engine/ops/taps.hpp"

namespace actorflow {

/// The attribute of this name, checked to divide `channels`.
int64_t group_count(const Operands& node, Dim channels, std::string_view attribute = "group");

/// Sets output 0 to input 0's batch of `channels` by the window's output, and checks the bias against it.
void set_filtered_dims(Site& site, Dim channels, const Window& window, size_t bias_port);

/// The shape rule of a convolution. The bias may be left out.
void convolution_shapes(Site& site, size_t weights_port, size_t bias_port);

double convolution_work(const Site& site, size_t weights_port);

/// Strips of positions whose patches, `depth` values each, stay in cache.
Strips patch_strips(int64_t positions, int64_t depth);

/// One matmul of a convolution: a group's filters times the patches at a strip of positions.
struct PatchStrip {
  int64_t image, group;
  /// The group's first filter, and the strip's first position.
  int64_t filter, position;
  /// Filters, positions, and the values in a patch.
  int64_t rows, columns, depth;
  /// Where the product goes in the output, and how far apart its rows are there.
  int64_t output_offset, output_stride;

  template <class T>
  Matrix<const T> filters_in(const Tensor& weights) const {
    return {weights.data<T>() + filter * depth, depth};
  }
  template <class T>
  Matrix<T> place_in(const Tensor& output) const {
    return {output.data<T>() + output_offset, output_stride};
  }
};

/// Writes a strip of the output, from its patches. The bias may be left out.
template <class T>
void apply_filters(const Call& call, size_t bias_port, const PatchStrip& strip, Matrix<const T> patches) {
  const Matrix<T> result = strip.place_in<T>(call.output());
  const bool has_bias = call.has_input(bias_port);
  for (int64_t row = 0; has_bias && row < strip.rows; ++row)
    std::fill_n(&result(row, 0), strip.columns, call.input(bias_port).data<T>()[strip.filter + row]);
  multiply<T>({strip.rows, strip.columns, strip.depth, strip.filters_in<T>(call.input(1)), patches, result,
               has_bias});
}

/// Calls `body` on the pool for each strip of a convolution.
void for_each_strip(const Call& call, size_t weights_port,
                    const std::function<void(const PatchStrip&)>& body);

/// Like `for_each_strip`, with the patches of `images` as columns. `T` is float, double or int8_t.
template <class T>
void for_each_patch_matrix(const Call& call, size_t weights_port, const T* images, T padding,
                           const std::function<void(const PatchStrip&, Matrix<const T>)>& body);

}  // namespace actorflow
