#pragma once

#include <span>

#include "cuda/compile_cache.hpp"
#include "cuda/queue.hpp"

namespace actorflow::cuda {

/// A kernel's one argument is a list of these: addresses, sizes, and the bits of doubles.
using Word = int64_t;
inline Word word_of(const void* address) { return reinterpret_cast<Word>(address); }
inline Word word_of(double real) { return std::bit_cast<Word>(real); }

/// What device code calls a dtype.
std::string_view type_name(DType dtype);
/// A float as device code, exactly.
std::string literal(float value);

/// A kernel named `run`, which NVRTC compiles behind cuda/device/prelude.cuh. Sizes are arguments, so a new
/// shape seldom needs a new kernel.
class DeviceKernel {
 public:
  DeviceKernel() = default;
  explicit DeviceKernel(const std::string& source);

  void launch(Queue& queue, int64_t blocks, int64_t threads, std::span<const Word> words) const;

 private:
  CompileCache<CUkern_st>::Order kernel_;
};

}  // namespace actorflow::cuda
