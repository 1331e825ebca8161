// Any other convolution, transposed ones too, on oneDNN. It runs on the engine's pool.
#include <oneapi/dnnl/dnnl_threadpool.h>

#include <map>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "engine/kernels/epilogue.hpp"
#include "engine/kernels/product_node.hpp"
#include "engine/kernels/scratch.hpp"
#include "engine/ops/long_sums.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

using dnnl::memory;

// oneDNN cuts its work, and sometimes its sums, by the thread count. So it is always told the machine's
// cores, and its bits do not depend on how many threads really work.
class SharedPool final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  SharedPool() { dnnl_threadpool_interop_set_max_concurrency(available_cores()); }

  int get_num_threads() const override { return available_cores(); }
  bool get_in_parallel() const override { return is_inside; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}
  void parallel_for(int count, const std::function<void(int, int)>& body) override {
    actorflow::parallel_for(count, detail::min_fork_ns, [&](int64_t begin, int64_t end) {
      is_inside = true;
      for (auto part = static_cast<int>(begin); part < end; ++part) body(part, count);
      is_inside = false;
    });
  }

 private:
  static inline thread_local bool is_inside = false;
};

const dnnl::engine& cpu() {
  static const auto* engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

memory::desc floats(const Shape& shape, const Strides& strides) {
  return {shape, memory::data_type::f32, strides};
}
memory::desc channels_last(const Shape& shape) {
  return floats(shape, Layout::nhwc(shape.size()).strides(shape));
}

// As groups, filters, channels and taps. ONNX stores a transposed convolution's channels before its filters.
memory::desc stored_weights(const Site& site) {
  Shape shape = site.input(1).nominal_shape();
  const int64_t groups = site.attributes().integer("group", 1);
  if (groups > 1) {
    shape[0] /= groups;
    shape.insert(shape.begin(), groups);
  }
  Strides strides = row_major_strides(shape);
  if (const size_t first = groups > 1 ? 1 : 0; site.node().op == "ConvTranspose") {
    std::swap(shape[first], shape[first + 1]);
    std::swap(strides[first], strides[first + 1]);
  }
  return floats(shape, strides);
}

// Empty where oneDNN has only its reference code, which is slower than the portable kernel by far.
dnnl::primitive_desc describe(const Site& site, bool has_bias) {
  const SharedPool pool;
  const bool is_transposed = site.node().op == "ConvTranspose";
  Window window = is_transposed ? transposed_window(site) : convolution_window(site);
  for (int64_t& dilation : window.dilations) --dilation;
  const Shape input = site.input(0).nominal_shape(), output = site.output().nominal_shape();
  const memory::desc weights(stored_weights(site).get_dims(), memory::data_type::f32,
                             memory::format_tag::any);
  const memory::desc bias = has_bias ? floats({output[1]}, {1}) : memory::desc();
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const auto make = [&]<class Primitive>(dnnl::algorithm algorithm) -> dnnl::primitive_desc {
    return typename Primitive::primitive_desc(cpu(), dnnl::prop_kind::forward_inference, algorithm,
                                              channels_last(input), weights, bias, channels_last(output),
                                              window.strides, window.dilations, window.pads_begin,
                                              window.pads_end, attributes, true);
  };
  const dnnl::primitive_desc found =
      is_transposed ? make.operator()<dnnl::deconvolution_forward>(dnnl::algorithm::deconvolution_direct)
                    : make.operator()<dnnl::convolution_forward>(dnnl::algorithm::convolution_direct);
  return found && std::string_view(found.impl_info_str()).find("ref") == std::string_view::npos
             ? found
             : dnnl::primitive_desc();
}

// Packs the weights once for each layout that a primitive asks for. Which one that is can depend on the
// shapes.
class PackedWeights {
 public:
  explicit PackedWeights(const Site& site) : stored_(stored_weights(site)), weights_(site.input(1).value) {}

  memory in_layout(const memory::desc& layout) {
    const std::lock_guard lock(mutex_);
    for (const memory& packed : packed_) {
      if (packed.get_desc() == layout) return packed;
    }
    SharedPool pool;
    dnnl::stream stream = dnnl::threadpool_interop::make_stream(cpu(), &pool);
    memory from(stored_, cpu(), weights_.bytes()), to(layout, cpu());
    dnnl::reorder(from, to).execute(stream, from, to);
    return packed_.emplace_back(to);
  }

 private:
  memory::desc stored_;
  Tensor weights_;
  std::mutex mutex_;
  std::vector<memory> packed_;
};

Bind prepare(const Site& nominal) {
  return [epilogue = std::make_shared<const Epilogue>(nominal),
          packed = std::make_shared<PackedWeights>(nominal)](const Site& site) -> Launch {
    if (!epilogue->fits(site, product(*site.output().dims).size())) return {};
    const dnnl::primitive_desc description = describe(site, epilogue->bias_port.has_value());
    if (!description) return {};
    return [epilogue, description, weights = packed->in_layout(description.weights_desc()),
            primitive = dnnl::primitive(description)](const Call& call) {
      SharedPool pool;
      const Scratch scratch(
          divide_up(static_cast<int64_t>(description.scratchpad_desc().get_size()), sizeof(float)));
      std::unordered_map<int, memory> arguments{
          {DNNL_ARG_SRC, {description.src_desc(), cpu(), call.input(0).bytes()}},
          {DNNL_ARG_WEIGHTS, weights},
          {DNNL_ARG_DST, {description.dst_desc(), cpu(), call.output().bytes()}},
          {DNNL_ARG_SCRATCHPAD, {description.scratchpad_desc(), cpu(), scratch.data()}}};
      if (epilogue->bias_port)
        arguments[DNNL_ARG_BIAS] = {description.weights_desc(1), cpu(),
                                    call.input(*epilogue->bias_port).bytes()};
      primitive.execute(dnnl::threadpool_interop::make_stream(cpu(), &pool), arguments);
      epilogue->complete(call);
    };
  };
}

void offer_onednn(Query& query) {
  const Site& site = query.site;
  if (!query.require_float32() ||
      !query.require(site.rank(0) >= 3 && site.rank(0) <= 5, "it is not over one to three axes") ||
      !query.require(site.input(1).is_constant() && site.input(1).value.count() > 0,
                     "its weights are not constant")) {
    return;
  }
  // oneDNN sums in order. Its limit is higher than our own kernels' so that it still takes 3-D networks.
  const int64_t terms = site.input(1).value.count() / site.output().nominal_shape()[1];
  if (!query.require(terms <= 4 * max_plain_terms, "its sums are too long")) return;
  // Asking takes a while, and every processor has fast code for the dense case.
  const bool is_dense = site.node().op == "Conv" && site.attributes().integer("group", 1) == 1;
  if (!query.require(is_dense || describe(site, false), "oneDNN has only its reference code for it")) return;
  const Shape weights = site.input(1).nominal_shape();
  const double places =
      site.node().op == "Conv" ? site.output().nominal_count() : site.input(0).nominal_count();
  // Its vectors run along the filters too, and a part of one costs as much as a whole.
  const Shape result = site.output().nominal_shape();
  const double padding =
      static_cast<double>(round_up(result[1], vector_lanes())) / static_cast<double>(result[1]);
  const double operations = 2 * places * padding * static_cast<double>(split_at(weights, 0).inner);
  constexpr double call_ns = 4000;
  const double passes = site.node().body ? 2 : 1;
  Candidate candidate = query.in_float32(
      call_ns + arithmetic_ns(operations, weights[1] >= vector_lanes() ? 0.8 : 0.5) +
          memory_ns(4 * site.input(1).nominal_count()) + passes * traffic_ns(port_bytes(site)) +
          Epilogue(site).element_ns() * site.output().nominal_count(),
      prepare);
  set_layouts(candidate, site, Layout::nhwc(site.rank(0)), {});
  query.offer(std::move(candidate));
}

const KernelRegistration registration{
    {.name = "conv.onednn", .ops = {"Conv", "ConvTranspose"}, .target = Target::cpu, .offer = offer_onednn}};

}  // namespace
}  // namespace actorflow
