#pragma once

#include <array>

#include "engine/ops/operands.hpp"

// The inputs of QuantizedConv, QuantizedMatMul and BlockMatMul, after the data (0) and the weights (1).
namespace actorflow {

/// An optional input. A fused node has no gaps among its inputs, and gives the port in an attribute of this
/// name.
struct NamedPort {
  std::string_view name;
  size_t port;

  std::optional<size_t> find(const Operands& node) const {
    if (!node.node().body) return node.has_input(port) ? std::optional(port) : std::nullopt;
    if (!node.attributes().has(name)) return std::nullopt;
    return node.attributes().integer(name);
  }
};

namespace matmul_ports {
inline constexpr NamedPort bias{"bias", 2}, weight_scales{"weight_scales", 3},
    weight_zero_points{"weight_zero_points", 4};
/// Only where input 0 is uint8, as DynamicQuantizeLinear leaves it.
inline constexpr NamedPort input_scale{"input_scale", 5}, input_zero_point{"input_zero_point", 6};
inline constexpr std::array all{bias, weight_scales, weight_zero_points, input_scale, input_zero_point};
}  // namespace matmul_ports

/// Whether a node multiplies bytes by bytes. It may be the head of a fused node.
inline bool is_quantized_matmul(const Node& node) {
  return node.op == "QuantizedConv" || node.op == "QuantizedMatMul";
}

/// A longer sum of bytes could overflow int32.
inline constexpr int64_t max_quantized_depth = 30'000;
inline constexpr int64_t max_block_size = 1 << 14;

}  // namespace actorflow
