#pragma once

#include "engine/ops/call.hpp"
#include "engine/ops/site.hpp"

/// The operands of the integer and QLinear matmuls, with their scales and zero points.
namespace actorflow::quantised {

inline constexpr DTypeSet bytes{DType::int8, DType::uint8};
inline constexpr size_t no_port = SIZE_MAX;

struct QuantisedPorts {
  size_t values, zero_point, scale = no_port;
};

/// Where an operator finds its operands. The QLinear ones quantise their sums again.
struct Ports {
  QuantisedPorts first, second;
  size_t output_scale = no_port, output_zero_point = no_port, bias = no_port;

  bool requantises() const { return output_scale != no_port; }
};

inline constexpr Ports integer_ports{{0, 2}, {1, 3}};
inline constexpr Ports qlinear_ports{{0, 2, 1}, {3, 5, 4}, 6, 7, 8};

void quantised_types(Site& site, const Ports& ports);

/// A scale or zero point may vary over `dims`, which has an entry for each row or column of its operand.
/// A plain list goes along `axis`.
struct Lines {
  Dims dims;
  size_t axis = 0;

  Dims aligned(Dims parameter) const {
    if (parameter.size() == 1) parameter.resize(dims.size() - axis, 1);
    return parameter;
  }
};

Lines whole_tensor();
Lines rows_of(Dims a);
Lines columns_of(Dims b);
Lines filters_of(const Dims& weights);

/// Checks the shapes of all scales and zero points.
void check_parameters(const Site& site, const Ports& ports, const Lines& first, const Lines& second);

/// An operand in the signedness that its side of the matmul wants. Shifting the values and the zero points
/// alike changes no difference between them.
struct Quantised {
  Quantised(const Call& call, QuantisedPorts ports, const Lines& lines, DType wanted);

  Tensor values;
  /// For each line, as int32 and float32.
  Tensor zero_points, scales;
};

}  // namespace actorflow::quantised
