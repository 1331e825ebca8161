#pragma once

#include "cuda/compiler.hpp"
#include "cuda/formula.hpp"
#include "cuda/space.hpp"

namespace actorflow::cuda {

/// A generated kernel that computes a formula over a space. Copies, casts, gathers, graph kernels, norms and
/// reductions are all sweeps. An output may have the memory of an input with the same strides.
class Sweep {
 public:
  /// Does nothing, as a sweep over an empty space does.
  Sweep() = default;
  /// `numbers` is how many words each launch gives.
  Sweep(const Space& space, const Formula& formula, size_t numbers = 0);

  /// `arrays` are those of the inputs and then the outputs, but for counters.
  void operator()(Queue& queue, const std::vector<const void*>& arrays,
                  const std::vector<Word>& numbers = {}) const;
  void operator()(const Call& call, const std::vector<const void*>& arrays,
                  const std::vector<Word>& numbers = {}) const {
    (*this)(Queue::of(call), arrays, numbers);
  }

 private:
  DeviceKernel kernel_;
  std::vector<Word> words_;
  int64_t blocks_ = 0, threads_ = 0;
};

}  // namespace actorflow::cuda
