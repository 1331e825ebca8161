#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string_view>

namespace actorflow {

/// Rows of floats, `stride` apart.
struct Tile {
  float* data;
  int64_t stride;
};

struct TileCall {
  Tile out, a, b;
  int64_t rows, columns;
  float alpha, beta;
};

/// `out` may be `a` or `b`.
using TileFunction = void (*)(const TileCall&);

/// Which operand of a binary function has one value a row, in its first column.
enum class Uniform : uint8_t { neither, a, b };

/// All that the engine knows of one element-wise function, besides its operator.
struct VectorFunction {
  /// By `Uniform`. A function of one operand has only the first.
  std::array<TileFunction, 3> variants{};
  /// For the cost model: the arithmetic operations on one element.
  double operations = 0;
  /// The same as an expression of CUDA C++ in `{a}`, `{b}`, `{alpha}` and `{beta}`. Without one, it runs on
  /// the CPU.
  std::string_view device_code;
  /// The attributes of its operator that give `alpha` and `beta`, with their defaults.
  struct Parameter {
    std::string_view attribute;
    double fallback = 0;
  } alpha, beta;
  /// False where no element-wise operator has its name.
  bool is_operator = true;

  bool is_binary() const { return variants[static_cast<size_t>(Uniform::a)] != nullptr; }
};

/// By name, which is that of the function's operator if it has one. A reduction writes the first column.
using VectorFunctions = std::map<std::string_view, VectorFunction>;
const VectorFunctions& vector_functions();

inline TileFunction tile_function(std::string_view name, Uniform uniform = Uniform::neither) {
  return vector_functions().at(name).variants[static_cast<size_t>(uniform)];
}

}  // namespace actorflow
