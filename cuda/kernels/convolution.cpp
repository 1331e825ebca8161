// Convolutions by cuDNN, channels last.
#include "cuda/dnn.hpp"
#include "cuda/epilogue.hpp"
#include "engine/check.hpp"

namespace actorflow::cuda {
namespace {

// Tensor cores take channels in runs of this many. An image's three are padded to that.
constexpr int64_t narrow_channels = 4;

// cuDNN takes a line as an image of one row.
ConvolutionShape convolution_shape(const Ports& ports, const Site& site, bool allows_tf32) {
  ConvolutionShape shape{.dtype = ports.outputs[0].dtype,
                         .input = site.input(0).nominal_shape(),
                         .weights = site.input(1).nominal_shape(),
                         .window = convolution_window(site),
                         .allows_tf32 = allows_tf32};
  Window& window = shape.window;
  shape.result = to_shape(window.output);
  shape.result.insert(shape.result.begin(), {shape.input[0], shape.weights[0]});
  if (ports.inputs[1].layout.is_blocked()) shape.input[1] = shape.weights[1] = narrow_channels;
  if (shape.input.size() > 3) return shape;
  for (Shape* sizes : {&shape.input, &shape.weights, &shape.result}) sizes->insert(sizes->begin() + 2, 1);
  for (Shape* ones : {&window.kernel, &window.strides, &window.dilations}) ones->insert(ones->begin(), 1);
  for (Shape* zeros : {&window.pads_begin, &window.pads_end}) zeros->insert(zeros->begin(), 0);
  return shape;
}

// Gathers each pixel's few channels into one word of fp16 or bf16.
Sweep padding_sweep(const Ports& ports, const Site& site) {
  Shape pixels = site.input(0).nominal_shape();
  Operand channel{ports.inputs[0].dtype, ports.inputs[0].layout.strides(pixels)};
  const int64_t channels = std::exchange(pixels[1], 1);
  Space space{pixels, {}, {{DType::uint64, row_major_strides(pixels)}}};
  Texts values(narrow_channels, "0");
  for (int64_t index = 0; index < channels; ++index, channel.offset += channel.strides[1]) {
    space.inputs.push_back(channel);
    values[index] = fmt::format("x{}", index);
  }
  return {space,
          {{}, {fmt::format("pack_halves<{}>({})", type_name(channel.dtype), fmt::join(values, ", "))}}};
}

// The engine for a convolution with some of its finishing, and the sweep for the rest.
class Convolver {
 public:
  Convolver(ConvolutionShape shape, Epilogue rest, bool fuses, const Ports& ports, const Site& site)
      : bias_(fuses ? std::exchange(rest.bias_port, {}) : std::nullopt),
        residual_(fuses ? std::exchange(rest.residual_port, {}) : std::nullopt) {
    shape.has_bias = bias_.has_value();
    shape.has_residual = residual_.has_value();
    shape.has_relu = fuses && rest.is_relu();
    if (shape.has_relu) rest.activation.reset();
    const Shape result = site.output().nominal_shape();
    Shape per_filter(result.size() - 1, 1);
    per_filter[0] = result[1];
    engine_ = [shape] { return DnnConvolution(shape); };
    finish_ = rest.launch(ports, result, per_filter);
    if (!ports.inputs[1].layout.is_blocked()) return;
    pad_ = padding_sweep(ports, site);
    padded_bytes_ = round_up(count_of(shape.input) * size_of(shape.dtype), 256);
  }

  /// Looks for the engine, unless that is done or under way.
  DnnConvolution engine() const { return engine_(); }

  void run(const DnnConvolution& engine, const Call& call) const {
    Queue& queue = Queue::of(call);
    std::byte *input = call.input(0).bytes(),
              *scratch = queue.scratch(padded_bytes_ + engine.workspace_bytes());
    if (padded_bytes_ > 0) {
      std::vector<const void*> arrays(call.input(0).shape()[1], std::exchange(input, scratch));
      arrays.push_back(scratch);
      pad_(queue, arrays);
    }
    const auto at = [&](std::optional<size_t> port) { return port ? call.input(*port).bytes() : nullptr; };
    engine(queue, scratch + padded_bytes_, call.output().bytes(), input, at(1), at(bias_), at(residual_));
    if (finish_) finish_(call);
  }

 private:
  std::optional<size_t> bias_, residual_;
  std::function<DnnConvolution()> engine_;
  Launch finish_;
  Sweep pad_;
  int64_t padded_bytes_ = 0;
};

Launch bind_convolution(const Epilogue& finishing, bool allows_tf32, const Ports& ports, const Site& site) {
  const ConvolutionShape shape = convolution_shape(ports, site, allows_tf32);
  if (count_of(shape.input) == 0 || !finishing.fits(site, count_of(shape.result))) return {};
  // cuDNN fuses on tensor cores only, and not for every shape.
  const bool fuses = shape.dtype != DType::float32 || allows_tf32;
  const Convolver first(shape, finishing, fuses, ports, site), plain(shape, finishing, false, ports, site);
  return [first, plain, engine = first.engine()](const Call& call) {
    if (engine.exists()) return first.run(engine, call);
    const DnnConvolution other = plain.engine();
    check<Unsupported>(other.exists(), "cuDNN has no repeatable engine for it");
    plain.run(other, call);
  };
}

void offer_convolution(Query& query) {
  const Site& site = query.site;
  auto ports = Epilogue::ports_for(query);
  if (!ports) return;
  const size_t rank = site.rank(0);
  if (!query.require(rank <= 5, "it is over more than three axes") ||
      !query.require(site.input(1).has_fixed_shape() && product(site.dims(1)) != 0,
                     "its weights have no fixed shape")) {
    return;
  }
  const Shape weights = site.input(1).nominal_shape();
  const BindPorts bind = std::bind_front(bind_convolution, Epilogue(site), query.context.options.allows_tf32);
  // A little above a matmul's, so that cuBLASLt takes those that are one.
  const double operations =
      2.2 * site.output().nominal_count() * static_cast<double>(count_of(std::span(weights).subspan(1)));
  ports->set_layout(site, rank, Layout::nhwc(rank));
  if (rank == 4 && weights[1] < narrow_channels && site.attributes().integer("group", 1) == 1 &&
      site.input(1).is_constant() && dtypes::halves.contains(ports->inputs[0].dtype)) {
    ports->inputs[1].layout = Layout({0, 1, 2, 3}, {{1, narrow_channels}});
    offer(query, *ports, bind, operations);
    ports->inputs[0].layout = {};
  }
  offer(query, *ports, bind, operations);
}

const KernelRegistration registration{gpu_kernel("cuda.conv", {"Conv"}, offer_convolution)};

}  // namespace
}  // namespace actorflow::cuda
