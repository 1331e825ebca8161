// Mathematical functions of one number.
#include <numbers>

#include "engine/ops/arithmetic.hpp"
#include "engine/ops/derivatives.hpp"
#include "engine/ops/elementwise.hpp"

namespace actorflow {
namespace {

constexpr auto sign = []<class T>(T x) -> T { return x > 0 ? 1 : x == 0 || std::isnan(x) ? x : -1; };

// Before opset 13, Erf also took integers.
constexpr auto error_function = [](auto x) { return std::erf(x); };

Symbol error_function_gradient(const Point& p) {
  return p.g * applied("Exp", -(p.x * p.x)) * (2 * std::numbers::inv_sqrtpi);
}

Symbol root(Symbol x) { return applied("Sqrt", x); }

const OperatorFamily family{
    "Mathematical functions",
    {
        with_derivative(unary<dtypes::numbers>("Abs", simple_element_ns, arithmetic::magnitude),
                        [](const Point& p) { return p.g * applied("Sign", p.x); }),
        with_derivative(
            unary<dtypes::floats | dtypes::signed_integers>("Neg", simple_element_ns, arithmetic::negate),
            [](const Point& p) { return -p.g; }),
        with_gradient(unary<dtypes::numbers>("Sign", simple_element_ns, sign), no_gradient),
        with_derivative(unary("Reciprocal", simple_element_ns, [](auto x) { return 1 / x; }),
                        [](const Point& p) { return -p.g * p.y * p.y; }),
        with_derivative(unary("Sqrt", simple_element_ns, [](auto x) { return std::sqrt(x); }),
                        [](const Point& p) { return p.g / p.y * 0.5; }),
        with_gradient(unary("Ceil", library_call_ns, [](auto x) { return std::ceil(x); }), no_gradient),
        with_gradient(unary("Floor", library_call_ns, [](auto x) { return std::floor(x); }), no_gradient),
        with_gradient(unary("Round", library_call_ns, [](auto x) { return std::rint(x); }), no_gradient),
        with_derivative(unary("Exp", library_call_ns, [](auto x) { return std::exp(x); }),
                        [](const Point& p) { return p.g * p.y; }),
        with_derivative(unary("Log", library_call_ns, [](auto x) { return std::log(x); }),
                        [](const Point& p) { return p.g / p.x; }),
        with_derivative(unary<dtypes::numbers>("Erf", library_call_ns, error_function),
                        error_function_gradient),
        with_derivative(unary("Sin", library_call_ns, [](auto x) { return std::sin(x); }),
                        [](const Point& p) { return p.g * applied("Cos", p.x); }),
        with_derivative(unary("Cos", library_call_ns, [](auto x) { return std::cos(x); }),
                        [](const Point& p) { return -p.g * applied("Sin", p.x); }),
        with_derivative(unary("Tan", library_call_ns, [](auto x) { return std::tan(x); }),
                        [](const Point& p) { return p.g * (1 + p.y * p.y); }),
        with_derivative(unary("Asin", library_call_ns, [](auto x) { return std::asin(x); }),
                        [](const Point& p) { return p.g / root(1 - p.x * p.x); }),
        with_derivative(unary("Acos", library_call_ns, [](auto x) { return std::acos(x); }),
                        [](const Point& p) { return -p.g / root(1 - p.x * p.x); }),
        with_derivative(unary("Atan", library_call_ns, [](auto x) { return std::atan(x); }),
                        [](const Point& p) { return p.g / (1 + p.x * p.x); }),
        with_derivative(unary("Sinh", library_call_ns, [](auto x) { return std::sinh(x); }),
                        [](const Point& p) { return p.g * applied("Cosh", p.x); }),
        with_derivative(unary("Cosh", library_call_ns, [](auto x) { return std::cosh(x); }),
                        [](const Point& p) { return p.g * applied("Sinh", p.x); }),
        with_derivative(unary("Tanh", library_call_ns, [](auto x) { return std::tanh(x); }),
                        [](const Point& p) { return applied("TanhGradient", p.g, p.y); }),
        with_derivative(unary("Asinh", library_call_ns, [](auto x) { return std::asinh(x); }),
                        [](const Point& p) { return p.g / root(p.x * p.x + 1); }),
        with_derivative(unary("Acosh", library_call_ns, [](auto x) { return std::acosh(x); }),
                        [](const Point& p) { return p.g / root(p.x * p.x - 1); }),
        with_derivative(unary("Atanh", library_call_ns, [](auto x) { return std::atanh(x); }),
                        [](const Point& p) { return p.g / (1 - p.x * p.x); }),
    }};

}  // namespace
}  // namespace actorflow
