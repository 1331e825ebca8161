#pragma once

#include <functional>

#include <string>
#include <vector>

#include "engine/kernels/vector/expression.hpp"

namespace actorflow::cuda {

/// What a sweep computes for one element, as device code. `x0`, `x1` and so on are its inputs, with fp16 and
/// bf16 widened, and `n0`, `n1` and so on the words that a launch gives.
struct Formula {
  /// `wide_sum` is in float64, and the others in float32.
  enum class Fold : uint8_t { none, sum, wide_sum, mean, max, min };
  struct Line {
    std::string text;
    Fold fold;
  };

  /// Adds a value, or the fold of one over its row, and returns its name.
  std::string let(std::string text, Fold fold = Fold::none);

  std::vector<Line> lines;
  /// One for each output.
  std::vector<std::string> results;
};

inline Formula copy_formula() { return {{}, {"x0"}}; }

/// Whether each of an expression's functions has device code.
bool has_device_code(const Expression& expression);

/// Adds an expression's terms to a formula, and names its outputs. `input` gives the text for a port.
Texts add_expression(Formula& formula, const Expression& expression,
                     const std::function<std::string(int32_t)>& input);

}  // namespace actorflow::cuda
