// The backward passes of the common activations, one node each. Input 0 is the gradient.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "engine/ops/derivatives.hpp"
#include "engine/ops/elementwise.hpp"

namespace actorflow {
namespace {

// The slope of x * sigmoid(u), given x * du/dx.
template <class T>
T gated_slope(T u, T x_du) {
  const T gate = 1 / (1 + std::exp(-u));
  return gate + x_du * gate * (1 - gate);
}

constexpr auto exact_gelu = []<class T>(T g, T x) {
  x = std::clamp<T>(x, -40, 40);  // The slope is 0 or 1 from there on, at infinity too.
  constexpr T root_half = std::numbers::sqrt2_v<T> / 2;
  const T density = std::exp(-x * x / 2) * root_half * std::numbers::inv_sqrtpi_v<T>;
  return g * (std::erfc(-x * root_half) / 2 + x * density);
};

constexpr auto tanh_gelu = []<class T>(T g, T x) {
  constexpr auto factor = static_cast<T>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  const T cubic = static_cast<T>(0.044715) * x * x * x;
  return g * gated_slope(factor * (x + cubic), factor * (x + 3 * cubic));
};

constexpr auto hard_swish = []<class T>(T g, T x) { return x <= -3 ? 0 : x < 3 ? g * (x / 3 + T{0.5}) : g; };

template <class Function>
Operator backward(const char* name, Function function) {
  return for_gradients(binary<dtypes::floats>(name, function));
}

const OperatorFamily family{
    "Gradients",
    {
        backward("KeepWherePositive", [](auto g, auto test) { return test > 0 ? g : 0; }),
        backward("Relu6Gradient", [](auto g, auto y) { return y > 0 && y < 6 ? g : 0; }),
        backward("SigmoidGradient", [](auto g, auto y) { return g * y * (1 - y); }),
        backward("TanhGradient", [](auto g, auto y) { return g * (1 - y * y); }),
        backward("SwishGradient", [](auto g, auto x) { return g * gated_slope(x, x); }),
        backward("HardSwishGradient", hard_swish),
        backward("GeluGradient", exact_gelu),
        backward("GeluTanhGradient", tanh_gelu),
    }};

}  // namespace
}  // namespace actorflow
