#pragma once

#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>

#include "engine/ops/long_sums.hpp"
#include "engine/tensor/tensor.hpp"

// Runs oneDNN's primitives on the engine's pool, tensors and scratch memory.
namespace actorflow::onednn {

using dnnl::memory;

/// What a call into oneDNN takes, however little there is to do.
inline constexpr double call_ns = 4000;

/// oneDNN sums floats in order. Its limit is higher than our own kernels' so that it still takes 3-D
/// networks.
inline constexpr int64_t max_terms = 4 * max_plain_terms;

const dnnl::engine& cpu();

/// `dtype` is float32, bfloat16, int32, int8 or uint8.
memory::desc strided(const Shape& shape, DType dtype, const Strides& strides);
/// The same tensor, in whichever layout a primitive prefers.
memory::desc in_any_layout(const memory::desc& tensor);

/// The attributes that every description starts from. Call it on the thread that makes the description.
dnnl::primitive_attr base_attributes();

/// Whether a description's implementation has this in its name, such as `ref` or `amx`.
bool is_implemented_with(const dnnl::primitive_desc& description, std::string_view word);

/// Empty where oneDNN has only its reference code, which is slower than the portable kernel by far.
dnnl::primitive_desc unless_reference(const dnnl::primitive_desc& description);

/// Reorders constant weights once for each layout that a primitive asks for. Which one that is can depend on
/// the shapes.
class Weights {
 public:
  Weights(memory::desc stored, Tensor weights) : stored_(std::move(stored)), weights_(std::move(weights)) {}

  memory in_layout(const memory::desc& layout);

 private:
  memory::desc stored_;
  Tensor weights_;
  std::mutex mutex_;
  std::vector<memory> reordered_;
};

/// A convolution or a matmul at real shapes, with its weights.
class Primitive {
 public:
  struct Arguments {
    const void* source;
    void* destination;
    /// Null unless it was described with one.
    const float* bias = nullptr;
    const int32_t* source_zero_point = nullptr;
  };

  Primitive(const dnnl::primitive_desc& description, Weights& weights);

  void run(const Arguments& arguments) const;

 private:
  dnnl::primitive_desc description_;
  dnnl::primitive primitive_;
  memory weights_;
};

}  // namespace actorflow::onednn
