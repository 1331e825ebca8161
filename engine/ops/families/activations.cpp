// The non-linearities between a network's layers.
#include <algorithm>
#include <numbers>

#include "engine/check.hpp"
#include "engine/ops/arithmetic.hpp"
#include "engine/ops/derivatives.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

constexpr Parameter unit_alpha{"alpha", 1}, leaky_alpha{"alpha", 0.01F}, selu_alpha{"alpha", 1.6732632F},
    selu_gamma{"gamma", 1.050701F}, hard_alpha{"alpha", 0.2F}, shrink_lambda{"lambd", 0.5};

double value_of(Parameter parameter, const Point& p) {
  return p.attributes.real(parameter.name, parameter.fallback);
}

// With the bounds crossed, everything becomes `high`. NaN stays.
template <class T>
T clip(T x, T low, T high) {
  return std::min(std::max(x, low), high);
}

constexpr auto relu = []<class T>(T x) { return std::max(x, T{0}); };
// As a choice between x and the product, this would stay a branch that half of all elements mispredict.
constexpr auto leaky_relu = []<class T>(T x, T slope) {
  const T positive = relu(x), negative = std::min(x, T{0});
  return positive + arithmetic::multiply(negative, slope);
};
constexpr auto thresholded_relu = [](auto x, auto threshold) { return x > threshold ? x : 0; };
constexpr auto elu = [](auto x, auto alpha) { return x < 0 ? alpha * std::expm1(x) : x; };
constexpr auto selu = [](auto x, auto alpha, auto gamma) { return gamma * elu(x, alpha); };
constexpr auto celu = [](auto x, auto alpha) { return x < 0 ? alpha * std::expm1(x / alpha) : x; };
constexpr auto sigmoid = [](auto x) {
  const auto small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
};
constexpr auto swish = [](auto x, auto alpha) { return x * sigmoid(alpha * x); };
constexpr auto hard_sigmoid = []<class T>(T x, T alpha, T beta) { return clip<T>(alpha * x + beta, 0, 1); };
constexpr auto hard_swish = []<class T>(T x) { return x * hard_sigmoid(x, T{1} / 6, T{0.5}); };
constexpr auto softplus = [](auto x) { return relu(x) + std::log1p(std::exp(-std::abs(x))); };
constexpr auto softsign = [](auto x) { return x / (1 + std::abs(x)); };
constexpr auto mish = [](auto x) { return x * std::tanh(softplus(x)); };
constexpr auto shrink = []<class T>(T x, auto bias, auto lambda) -> T {
  return x < -lambda ? cast_number<T>(x + bias) : x > lambda ? cast_number<T>(x - bias) : 0;
};

constexpr auto exact_gelu = []<class T>(T x) {
  return x / 2 * std::erfc(x * (-std::numbers::sqrt2_v<T> / 2));
};
// (1 + tanh(u)) / 2 is sigmoid(2 u), which is quicker and does not cancel.
constexpr auto tanh_gelu = []<class T>(T x) {
  constexpr auto factor = static_cast<T>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return x * sigmoid(factor * (x + static_cast<T>(0.044715) * x * x * x));
};

bool is_exact_gelu(const Attributes& attributes) {
  return attributes.choice("approximate", {"none", "tanh"}) == 0;
}

void compute_gelu(const Call& call) {
  const bool is_exact = is_exact_gelu(call.attributes());
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
    if (is_exact) return map_input<T>(call, exact_gelu, library_call_ns);
    map_input<T>(call, tanh_gelu, library_call_ns);
  });
}

// The bounds were attributes before opset 11.
template <class T>
T clip_bound(const Call& call, size_t port, std::string_view attribute, T fallback) {
  if (call.has_input(port)) return *call.input(port).data<T>();
  return call.attributes().has(attribute) ? cast_number<T>(call.attributes().real(attribute)) : fallback;
}

Operator clip_operator() {
  Operator op = elementwise("Clip", {1, 3}, dtypes::numbers, [](const Call& call) {
    dispatch<dtypes::numbers>(call.dtype(0), [&]<class T>() {
      const T low = clip_bound(call, 1, "min", arithmetic::lowest<T>);
      const T high = clip_bound(call, 2, "max", arithmetic::highest<T>);
      map_input<T>(call, [=](T x) { return clip(x, low, high); });
    });
  });
  op.shapes = [](Site& site) {
    rules::same_shape(site);
    for (size_t port : {1, 2})
      check(!site.has_input(port) || may_equal(product(site.dims(port)), 1), "a bound must be one number");
  };
  return op;
}

Operator parametric_relu() {
  constexpr DTypeSet allowed =
      dtypes::floats | DTypeSet{DType::int32, DType::int64, DType::uint32, DType::uint64};
  Operator op = binary<allowed>("PRelu", leaky_relu);
  op.shapes = [](Site& site) {
    rules::same_shape(site);
    check_broadcasts_to_first(site, 1);
  };
  return op;
}

// The gradient, with that of the elements where `test` is not positive scaled by `slope`.
Symbol sloped_below_zero(Symbol g, Symbol test, Symbol slope) {
  const Symbol above = keep_where_positive(g, test);
  return above + (g - above) * slope;
}

Symbol leaky_relu_gradient(const Point& p) {
  const double slope = value_of(leaky_alpha, p);
  return sloped_below_zero(p.g, slope >= 0 ? p.y : p.x, number_like(p.g, slope));
}

Symbol thresholded_relu_gradient(const Point& p) {
  return keep_where_positive(p.g, p.x - value_of(unit_alpha, p));
}

Symbol elu_gradient(const Point& p) { return sloped_below_zero(p.g, p.x, p.y + value_of(unit_alpha, p)); }

Symbol selu_gradient(const Point& p) {
  const double gamma = value_of(selu_gamma, p);
  return sloped_below_zero(p.g, p.x, p.y / gamma + value_of(selu_alpha, p)) * gamma;
}

Symbol celu_gradient(const Point& p) {
  return sloped_below_zero(p.g, p.x, p.y / value_of(unit_alpha, p) + 1);
}

Symbol swish_gradient(const Point& p) { return applied("SwishGradient", p.g, p.x * value_of(unit_alpha, p)); }

Symbol hard_sigmoid_gradient(const Point& p) {
  return keep_where_positive(p.g, p.y * (1 - p.y)) * value_of(hard_alpha, p);
}

Symbol softsign_gradient(const Point& p) {
  const Symbol divisor = applied("Abs", p.x) + 1;
  return p.g / (divisor * divisor);
}

Symbol mish_gradient(const Point& p) {
  const Symbol gate = applied("Tanh", applied("Softplus", p.x));
  return p.g * (gate + applied("TanhGradient", applied("Swish", p.x), gate));
}

Symbol shrink_gradient(const Point& p) {
  return keep_where_positive(p.g, applied("Abs", p.x) - value_of(shrink_lambda, p));
}

Symbol gelu_gradient(const Point& p) {
  return applied(is_exact_gelu(p.attributes) ? "GeluGradient" : "GeluTanhGradient", p.g, p.x);
}

void parametric_relu_gradient(Backward& b) {
  const Symbol g = b.gradient(), x = b.input(0);
  b.give(0, sloped_below_zero(g, x, b.input(1)));
  b.give_broadcast(1, g * applied("Min", x, number_like(x, 0)));
}

// A scalar, or no symbol where that side is open.
Symbol bound_symbol(Backward& b, size_t port, std::string_view attribute) {
  if (b.attributes().has(attribute)) return number_like(b.input(0), b.attributes().real(attribute));
  const Symbol bound = b.input(port);
  return !bound || bound.rank() == 0 ? bound : applied("Reshape", bound, b.integers({}));
}

bool is_number(Symbol x, double value) {
  return x && x.facts().is_constant() && to_reals(x.facts().value) == Reals{value};
}

// At a bound, PyTorch's ReLU6 stops the gradient and its clamp lets it through. Both export as Clip.
void clip_gradient(Backward& b) {
  const Symbol x = b.input(0), low = bound_symbol(b, 1, "min"), high = bound_symbol(b, 2, "max");
  Symbol g = b.gradient();
  if (is_number(low, 0) && is_number(high, 6)) return b.give(0, applied("Relu6Gradient", g, b.output()));
  const auto divert = [&](size_t port, Symbol excess) {
    const Symbol share = keep_where_positive(g, excess);
    if (b.wants(port)) b.give(port, b.reshape_like(b.sum_all(share), b.input(port)));
    g = g - share;
  };
  if (high) divert(2, (low ? applied("Max", x, low) : x) - high);
  if (low) divert(1, low - x);
  b.give(0, g);
}

const OperatorFamily family{
    "Activations",
    {
        with_derivative(unary<dtypes::floats | dtypes::signed_integers>("Relu", simple_element_ns, relu),
                        [](const Point& p) { return keep_where_positive(p.g, p.y); }),
        with_derivative(unary("LeakyRelu", simple_element_ns, leaky_relu, leaky_alpha), leaky_relu_gradient),
        with_derivative(unary("ThresholdedRelu", simple_element_ns, thresholded_relu, unit_alpha),
                        thresholded_relu_gradient),
        with_derivative(unary("Elu", library_call_ns, elu, unit_alpha), elu_gradient),
        with_derivative(unary("Selu", library_call_ns, selu, selu_alpha, selu_gamma), selu_gradient),
        with_derivative(unary("Celu", library_call_ns, celu, unit_alpha), celu_gradient),
        with_derivative(unary("Sigmoid", library_call_ns, sigmoid),
                        [](const Point& p) { return applied("SigmoidGradient", p.g, p.y); }),
        with_derivative(unary("Swish", library_call_ns, swish, unit_alpha), swish_gradient),
        with_derivative(
            unary("HardSigmoid", simple_element_ns, hard_sigmoid, hard_alpha, Parameter{"beta", 0.5}),
            hard_sigmoid_gradient),
        with_derivative(unary("HardSwish", simple_element_ns, hard_swish),
                        [](const Point& p) { return applied("HardSwishGradient", p.g, p.x); }),
        with_derivative(unary("Softplus", library_call_ns, softplus),
                        [](const Point& p) { return p.g * applied("Sigmoid", p.x); }),
        with_derivative(unary("Softsign", simple_element_ns, softsign), softsign_gradient),
        with_derivative(unary("Mish", library_call_ns, mish), mish_gradient),
        with_derivative(
            unary<dtypes::numbers>("Shrink", simple_element_ns, shrink, Parameter{"bias", 0}, shrink_lambda),
            shrink_gradient),
        with_derivative(elementwise("Gelu", {1}, dtypes::floats, compute_gelu), gelu_gradient),
        with_gradient(clip_operator(), clip_gradient),
        with_gradient(parametric_relu(), parametric_relu_gradient),
    }};

}  // namespace
}  // namespace actorflow
