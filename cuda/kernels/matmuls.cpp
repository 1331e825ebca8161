// MatMul, Gemm, and the convolutions that are one matmul.
#include <algorithm>
#include <numeric>
#include <utility>

#include "cuda/blas.hpp"
#include "cuda/epilogue.hpp"
#include "engine/kernels/matmul_node.hpp"
#include "engine/tensor/strided.hpp"

namespace actorflow::cuda {
namespace {

// The stacks that take a call each, by their offsets in a, b and the result.
using Stacks = StridedLoop<3>;

// Gives cuBLASLt as much of the finishing as it can do in order.
Launch launch_matmul(MatmulShape shape, const Stacks& stacks, Epilogue rest, bool has_plain_bias,
                     const std::function<Launch(const Epilogue&)>& finish) {
  std::optional<size_t> bias, residual;
  if (has_plain_bias) bias = std::exchange(rest.bias_port, {});
  residual = std::exchange(rest.residual_port, {});
  shape.has_bias = bias.has_value();
  shape.has_residual = residual.has_value();
  shape.has_relu = !rest.bias_port && rest.is_relu();
  if (shape.has_relu) rest.activation.reset();
  const int64_t size = size_of(shape.dtype);
  if (stacks.count() > 1) shape.alignment = size;

  const auto multiply = [=, matmul = BlasMatmul(shape)](const Call& call) {
    const auto at = [&](std::optional<size_t> port, int64_t offset) {
      return port ? call.input(*port).bytes() + offset * size : nullptr;
    };
    for (int64_t stack = 0; stack < stacks.count(); ++stack) {
      stacks.run(stack, stack + 1, [&](Stacks::Offsets offsets, int64_t) {
        matmul(Queue::of(call), {call.output().bytes() + offsets[2] * size, at(0, offsets[0]),
                                 at(1, offsets[1]), at(bias, 0), at(residual, offsets[2])});
      });
    }
  };
  return in_turn({multiply, finish(rest)});
}

// An input as a stack of matrices.
struct Factor {
  Factor(const Ports& ports, const Site& site, size_t port)
      : shape(site.input(port).nominal_shape()), strides(ports.inputs[port].layout.strides(shape)) {
    if (shape.size() == 1) {
      shape = port == 0 ? Shape{1, shape[0]} : Shape{shape[0], 1};
      strides = row_major_strides(shape);
    }
    if (site.attributes().flag(port == 0 ? "transA" : "transB")) {
      std::swap(shape.end()[-2], shape.back());
      std::swap(strides.end()[-2], strides.back());
    }
  }

  int64_t rows() const { return shape[shape.size() - 2]; }
  Shape batch() const { return {shape.begin(), shape.end() - 2}; }
  Strides batch_strides(const Shape& whole) const {
    Strides result = broadcast_strides(batch(), whole);
    for (int64_t& stride : result) stride *= rows() * shape.back();
    return result;
  }
  MatrixStack matrices(int64_t stack_stride) const {
    return {strides[strides.size() - 2], strides.back(), stack_stride};
  }

  Shape shape;
  Strides strides;
};

Launch bind_matmul(const Epilogue& finishing, bool allows_tf32, const Ports& ports, const Site& site) {
  const Factor a(ports, site, 0), b(ports, site, 1);
  Shape batch = to_shape(broadcast(to_dims(a.batch()), to_dims(b.batch())));
  MatmulShape shape{.dtype = ports.outputs[0].dtype,
                    .rows = a.rows(),
                    .columns = b.shape.back(),
                    .depth = b.rows(),
                    .alpha = static_cast<float>(site.attributes().real("alpha", 1)),
                    .allows_tf32 = allows_tf32};
  const Shape result{count_of(batch) * shape.rows, shape.columns};
  const Shape bias = finishing.bias_port ? site.input(*finishing.bias_port).nominal_shape() : Shape{};
  // The bias of a matmul with a vector goes by the result's last axis, which is then not its columns.
  if (shape.depth == 0 || !finishing.fits(site, count_of(result)) ||
      (finishing.bias_port && site.rank(1) == 1))
    return {};

  std::array strides{a.batch_strides(batch), b.batch_strides(batch), row_major_strides(batch)};
  for (int64_t& stride : strides[2]) stride *= shape.rows * shape.columns;
  coalesce(batch, strides);
  shape.count = std::exchange(batch.back(), 1);
  shape.a = a.matrices(strides[0].back());
  shape.b = b.matrices(strides[1].back());
  if (shape.b.stack_stride == 0 && shape.a.column_stride == 1 && shape.a.row_stride == shape.depth)
    shape.rows *= std::exchange(shape.count, 1);

  const auto beta = static_cast<float>(site.attributes().real("beta", 1));
  const bool has_plain_bias = beta == 1 && (bias == Shape{shape.columns} || bias == Shape{1, shape.columns});
  return launch_matmul(shape, Stacks(batch, strides), finishing, has_plain_bias,
                       [&](const Epilogue& rest) { return rest.launch(ports, result, bias, beta); });
}

// With its last two axes swapped, so that a Transpose before it is a view.
std::vector<Layout> factor_layouts(const Site& site, size_t port) {
  std::vector<int> order(site.rank(port));
  if (order.size() < 2 || order.size() > Layout::max_rank || site.input(port).is_constant())
    return {Layout()};
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.back(), order[order.size() - 2]);
  return {Layout(), Layout(order)};
}

double matmul_operations(const Site& site, int64_t depth) {
  return 2 * site.output().nominal_count() * static_cast<double>(depth);
}

void offer_matmul(Query& query) {
  const Site& site = query.site;
  auto ports = Epilogue::ports_for(query);
  if (!ports) return;
  const BindPorts bind = std::bind_front(bind_matmul, Epilogue(site), query.context.options.allows_tf32);
  const double operations = matmul_operations(site, Factor(*ports, site, 1).rows());
  for (const Layout& a : factor_layouts(site, 0)) {
    for (const Layout& b : factor_layouts(site, 1)) {
      ports->inputs[0].layout = a;
      ports->inputs[1].layout = b;
      offer(query, *ports, bind, a.is_default() ? operations : 1.1 * operations);
    }
  }
}

Launch bind_pointwise(const Epilogue& finishing, bool allows_tf32, const Ports& ports, const Site& site) {
  const ImageConvolution conv(site);
  if (!finishing.fits(site, conv.out_pixels() * conv.filters)) return {};
  const MatmulShape shape{.dtype = ports.outputs[0].dtype,
                          .rows = conv.out_pixels(),
                          .columns = conv.filters,
                          .depth = conv.channels,
                          .a = {conv.channels, 1},
                          .b = {1, conv.channels},
                          .allows_tf32 = allows_tf32};
  return launch_matmul(shape, Stacks({1}, {{{0}, {0}, {0}}}), finishing, true, [&](const Epilogue& rest) {
    return rest.launch(ports, site.output().nominal_shape(), {});
  });
}

void offer_pointwise(Query& query) {
  const Site& site = query.site;
  auto ports = require_image_convolution(query) ? Epilogue::ports_for(query) : std::nullopt;
  if (!ports) return;
  const ImageConvolution conv(site);
  const Window& window = conv.window;
  if (!query.require(conv.taps() == 1 && conv.groups == 1 && window.strides == Shape{1, 1} &&
                         window.pads_begin == Shape{0, 0} && window.pads_end == Shape{0, 0},
                     "it is not one matmul")) {
    return;
  }
  ports->set_layout(site, site.rank(0), Layout::nhwc(site.rank(0)));
  offer(query, *ports, std::bind_front(bind_pointwise, Epilogue(site), query.context.options.allows_tf32),
        matmul_operations(site, conv.channels));
}

const KernelRegistration registration{
    gpu_kernel("cuda.matmul", {"MatMul", "Gemm", "BatchedGemm"}, offer_matmul),
    gpu_kernel("cuda.conv.pointwise", {"Conv"}, offer_pointwise),
};

}  // namespace
}  // namespace actorflow::cuda
