#include "cuda/dnn.hpp"

#include <cudnn_graph.h>

#include <algorithm>
#include <array>

#include "engine/check.hpp"

namespace actorflow::cuda {
namespace {

constexpr int64_t max_configurations = 64;

void check_dnn(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  fail("cuDNN failed with {}: {}", cudnnGetErrorString(status), detail.data());
}

// A handle serves one thread at a time, and takes long to make.
std::shared_ptr<cudnnContext> borrow_handle() {
  struct HandlePool {
    std::mutex mutex;
    std::vector<cudnnHandle_t> handles;
  };
  static auto* pool = new HandlePool;
  const auto give_back = [](cudnnHandle_t handle) {
    const std::lock_guard lock(pool->mutex);
    pool->handles.push_back(handle);
  };
  use_device();
  cudnnHandle_t handle = nullptr;
  if (const std::lock_guard lock(pool->mutex); !pool->handles.empty()) {
    handle = pool->handles.back();
    pool->handles.pop_back();
  }
  if (handle == nullptr) check_dnn(cudnnCreate(&handle));
  return {handle, give_back};
}

// One of cuDNN's backend descriptors. It keeps alive those that it refers to.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    check_dnn(cudnnBackendCreateDescriptor(type, &made));
    handle_.reset(made, cudnnBackendDestroyDescriptor);
  }

  void* get() const { return handle_.get(); }

  template <class T>
  Descriptor& set_list(Name name, Type type, const std::vector<T>& values) {
    check_dnn(cudnnBackendSetAttribute(get(), name, type, std::ssize(values),
                                       static_cast<const void*>(values.data())));
    return *this;
  }
  template <class T>
  Descriptor& set(Name name, Type type, T value) {
    check_dnn(cudnnBackendSetAttribute(get(), name, type, 1, static_cast<const void*>(&value)));
    return *this;
  }
  Descriptor& set(Name name, const Shape& values) { return set_list(name, CUDNN_TYPE_INT64, values); }
  Descriptor& refer(Name name, const std::vector<Descriptor>& others) {
    parts_.insert(parts_.end(), others.begin(), others.end());
    return set_list(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles(others));
  }

  bool try_finalize() const { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }
  Descriptor finalize() const {
    check_dnn(cudnnBackendFinalize(get()));
    return *this;
  }

  /// Overwrites `values`, and drops those that are left over.
  template <class T>
  std::vector<T> read(Name name, Type type, std::vector<T> values) const {
    int64_t count = 0;
    check_dnn(cudnnBackendGetAttribute(get(), name, type, std::ssize(values), &count,
                                       static_cast<void*>(values.data())));
    values.resize(std::min(count, std::ssize(values)));
    return values;
  }
  std::vector<Descriptor> read(Name name, cudnnBackendDescriptorType_t type, int64_t most) const {
    std::vector<Descriptor> found;
    while (std::ssize(found) < most) found.emplace_back(type);
    found.erase(found.begin() + std::ssize(read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles(found))),
                found.end());
    return found;
  }

 private:
  static std::vector<void*> handles(const std::vector<Descriptor>& descriptors) {
    std::vector<void*> list(descriptors.size());
    std::ranges::transform(descriptors, list.begin(), &Descriptor::get);
    return list;
  }

  std::vector<Descriptor> parts_;
  std::shared_ptr<void> handle_;
};

// The tensors' identifiers. Those past `residual` are never stored.
enum Slot : int64_t { result = 1, input, weights, bias, residual };

Descriptor tensor(int64_t slot, DType dtype, const Shape& shape) {
  const bool is_virtual = slot > residual;
  const cudnnDataType_t type = is_virtual || dtype == DType::float32 ? CUDNN_DATA_FLOAT
                               : dtype == DType::float16             ? CUDNN_DATA_HALF
                                                                     : CUDNN_DATA_BFLOAT16;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, Layout::nhwc(shape.size()).strides(shape))
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {slot})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {32})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
      .finalize();
}

Descriptor convolution(const ConvolutionShape& shape, const Descriptor& sums) {
  const Window& window = shape.window;
  const Descriptor geometry =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {std::ssize(window.kernel)})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, window.pads_begin)
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, window.pads_end)
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, window.dilations)
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, window.strides)
          .finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {tensor(input, shape.dtype, shape.input)})
      .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {tensor(weights, shape.dtype, shape.weights)})
      .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {sums})
      .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {geometry})
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.F)
      .finalize();
}

// Adds `addend`, or with none, takes the ReLU.
Descriptor pointwise(const Descriptor& from, const std::optional<Descriptor>& addend, const Descriptor& to) {
  const Descriptor function = Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                                  .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE,
                                       addend ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD)
                                  .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                                  .finalize();
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function})
      .refer(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {from})
      .refer(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {to});
  if (addend) operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {*addend});
  return operation.finalize();
}

Descriptor operation_graph(const ConvolutionShape& shape, cudnnHandle_t handle) {
  Shape per_filter(shape.result.size(), 1);
  per_filter[1] = shape.result[1];
  std::vector<std::optional<Descriptor>> steps;
  if (shape.has_residual) steps.emplace_back(tensor(residual, shape.dtype, shape.result));
  if (shape.has_bias) steps.emplace_back(tensor(bias, shape.dtype, per_filter));
  if (shape.has_relu) steps.emplace_back();
  const auto after = [&](size_t done) {
    return tensor(done == steps.size() ? result : residual + 1 + static_cast<int64_t>(done), shape.dtype,
                  shape.result);
  };
  Descriptor last = after(0);
  std::vector operations{convolution(shape, last)};
  for (const auto& addend : steps) {
    const Descriptor from = std::exchange(last, after(operations.size()));
    operations.push_back(pointwise(from, addend, last));
  }
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .refer(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .finalize();
}

std::vector<Descriptor> ranked_configurations(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.refer(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristic.try_finalize()) return {};
  return heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                        max_configurations);
}

bool is_faithful(const Descriptor& configuration, const ConvolutionShape& shape) {
  const Descriptor engine =
      configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  const auto notes = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                 std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
  return std::ranges::all_of(notes, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && (shape.dtype != DType::float32 || shape.allows_tf32));
  });
}

std::optional<Descriptor> execution_plan(const Descriptor& configuration, cudnnHandle_t handle) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .refer(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration});
  return plan.try_finalize() ? std::optional(plan) : std::nullopt;
}

std::string description(const ConvolutionShape& shape) {
  const Window& window = shape.window;
  return fmt::format("{} {} {}", shape.dtype,
                     std::array{shape.input, shape.weights, window.strides, window.dilations,
                                window.pads_begin, window.pads_end},
                     std::array{shape.has_bias, shape.has_residual, shape.has_relu, shape.allows_tf32});
}

}  // namespace

class DnnConvolution::Engine {
 public:
  /// Null where there is none.
  static Engine* find(const ConvolutionShape& shape) {
    const auto handle = borrow_handle();
    const Descriptor graph = operation_graph(shape, handle.get());
    for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      for (const Descriptor& configuration : ranked_configurations(graph, mode)) {
        if (!is_faithful(configuration, shape)) continue;
        if (const auto plan = execution_plan(configuration, handle.get())) return new Engine(graph, *plan);
      }
    }
    return nullptr;
  }

  void run(Queue& queue, void* workspace, const std::vector<void*>& by_slot) {
    Shape slots;
    std::vector<void*> addresses;
    for (int64_t slot = result; slot <= residual; ++slot) {
      if (by_slot[slot - result] == nullptr) continue;
      slots.push_back(slot);
      addresses.push_back(by_slot[slot - result]);
    }
    const Descriptor pack =
        Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
            .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, slots)
            .set_list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
            .finalize();
    const auto handle = borrow_handle();
    const std::lock_guard lock(mutex_);  // A plan may not be launched by two threads at once.
    check_dnn(cudnnSetStream(handle.get(), queue.stream()));
    const cudnnStatus_t status = cudnnBackendExecute(handle.get(), plan_.get(), pack.get());
    cudnnSetStream(handle.get(), nullptr);  // The handle outlives the stream.
    check_dnn(status);
  }

  const int64_t workspace_bytes;

 private:
  Engine(Descriptor graph, const Descriptor& plan)
      : workspace_bytes(
            plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, Shape(1)).at(0)),
        graph_(std::move(graph)),
        plan_(plan) {}

  Descriptor graph_, plan_;
  std::mutex mutex_;
};

DnnConvolution::DnnConvolution(const ConvolutionShape& shape)
    : engine_(CompileCache<Engine>::order(description(shape), [shape] { return Engine::find(shape); })) {}

bool DnnConvolution::exists() const { return engine_.get() != nullptr; }

int64_t DnnConvolution::workspace_bytes() const { return engine_.get()->workspace_bytes; }

void DnnConvolution::operator()(Queue& queue, void* workspace, void* result, void* input, void* weights,
                                void* bias, void* residual) const {
  engine_.get()->run(queue, workspace, {result, input, weights, bias, residual});
}

}  // namespace actorflow::cuda
