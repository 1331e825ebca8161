// Element-wise arithmetic on two or more tensors.
#include "engine/ops/arithmetic.hpp"

#include "engine/check.hpp"
#include "engine/ops/derivatives.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

using namespace arithmetic;

constexpr Arity one_or_more{1, Arity::any};
constexpr DTypeSet power_bases = dtypes::floats | DTypeSet{DType::int32, DType::int64};

[[noreturn]] void refuse_zero_divisor() { fail("an integer is divided by zero"); }

// Dividing the lowest integer by -1 traps, so that divisor is set apart.
template <class T>
bool is_minus_one(T divisor) {
  if (divisor == 0) refuse_zero_divisor();
  return std::is_signed_v<T> && divisor == static_cast<T>(-1);
}

constexpr auto divide = []<class T>(T a, T b) -> T {
  if constexpr (std::is_integral_v<T>) {
    if (is_minus_one(b)) return negate(a);
  }
  return a / b;
};

template <class T>
T modulo(T a, T b, bool sign_of_dividend) {
  T rest;
  if constexpr (std::is_integral_v<T>) {
    rest = is_minus_one(b) ? 0 : a % b;
  } else {
    rest = std::fmod(a, b);
    if (rest == 0 && !sign_of_dividend) return std::copysign(rest, b);
  }
  return sign_of_dividend || rest == 0 || (rest > 0) == (b > 0) ? rest : rest + b;
}

void compute_mod(const Call& call) {
  const bool fmod = call.attributes().flag("fmod");
  dispatch<dtypes::numbers>(call.dtype(0), [&]<class T>() {
    fold_inputs<T>(call, [fmod](T a, T b) { return modulo(a, b, fmod); }, library_call_ns);
  });
}

void compute_mean(const Call& call) {
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
    fold_inputs<T>(call, add);
    const auto count = static_cast<T>(call.input_count());
    map_elements<T, T>(call.output(), {&call.output()}, [count](T sum) { return sum / count; });
  });
}

int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0) return divide(int64_t{1}, base) * (exponent % 2 == 0 ? base : 1);
  int64_t power = 1;
  for (; exponent > 0; exponent /= 2, base = multiply(base, base)) {
    if (exponent % 2 == 1) power = multiply(power, base);
  }
  return power;
}

template <class T, class Exponent, class Power>
void raise(const Call& call, const Power& power) {
  const Tensor exponent = cast(call.input(1), dtype_of<Exponent>());
  map_elements<T, T, Exponent>(call.output(), {&call.input(0), &exponent}, power, library_call_ns);
}

template <class T>
void compute_power(const Call& call) {
  const Tensor& exponent = call.input(1);
  if constexpr (std::is_integral_v<T>) {
    if (dtypes::integers.contains(exponent.dtype()))
      return raise<T, int64_t>(call, [](T a, int64_t b) { return integer_power(a, b); });
  } else {
    // Squares and cubes are nearly all the powers in real models.
    const double only = exponent.count() == 1 ? call.real(1) : 0;
    if (only == 2) return map_input<T>(call, [](T x) { return x * x; });
    if (only == 3) return map_input<T>(call, [](T x) { return x * x * x; });
    if (exponent.dtype() == call.dtype(0)) return raise<T, T>(call, [](T a, T b) { return std::pow(a, b); });
  }
  raise<T, double>(call, [](T a, double b) { return cast_number<T>(std::pow(a, b)); });
}

Operator power() {
  Operator op = elementwise("Pow", {2}, power_bases, [](const Call& call) {
    dispatch<power_bases>(call.dtype(0), [&]<class T>() { compute_power<T>(call); });
  });
  op.types = [](Site& site) { check(site.dtype(1) != DType::boolean, "the exponent must be a number"); };
  return op;
}

// Div rounds toward zero, which is the floor only where the quotient is not negative.
Dim divide_sizes(Dim a, Dim b) {
  if (a.size() >= 0 && b.size() >= 0) return floor_divide(a, b);
  const int64_t quotient = divide(a.size(), b.size());
  return a.is_fixed() && b.is_fixed() ? quotient : Dim::unknown(quotient);
}

void share_gradient(Backward& b, Symbol gradient) {
  for (size_t port = 0; port < b.site().input_count(); ++port) b.give_broadcast(port, gradient);
}

void sum_gradient(Backward& b) { share_gradient(b, b.gradient()); }

void mean_gradient(Backward& b) {
  share_gradient(b, b.gradient() / static_cast<double>(b.site().input_count()));
}

// Negating last does it on fewer elements.
void give_negated(Backward& b, size_t port, Symbol gradient) {
  if (b.wants(port)) b.give(port, -b.sum_to(gradient, b.input(port)));
}

void difference_gradient(Backward& b) {
  b.give_broadcast(0, b.gradient());
  give_negated(b, 1, b.gradient());
}

// Exporters write SiLU as x * Sigmoid(x). Taken as one function, it need not keep the sigmoid.
bool gives_silu_gradient(Backward& b, size_t port) {
  const Node* gate = b.graph().producer(b.input(1 - port).id);
  if (gate == nullptr || gate->op != "Sigmoid" || gate->inputs[0] != b.input(port).id || !b.wants(port))
    return false;
  b.give(port, applied("SwishGradient", b.gradient(), b.input(port)));
  b.give_nothing(1 - port);
  return true;
}

void product_gradient(Backward& b) {
  if (gives_silu_gradient(b, 0) || gives_silu_gradient(b, 1)) return;
  for (size_t port : {0, 1}) {
    if (b.wants(port)) b.give_broadcast(port, b.gradient() * b.input(1 - port));
  }
}

void quotient_gradient(Backward& b) {
  const Symbol scaled = b.gradient() / b.input(1);
  b.give_broadcast(0, scaled);
  give_negated(b, 1, scaled * b.output());
}

void remainder_gradient(Backward& b) {
  b.give_broadcast(0, b.gradient());
  give_negated(b, 1, b.gradient() * applied("Round", (b.input(0) - b.output()) / b.input(1)));
}

// Inputs that tie share the gradient equally.
void extreme_gradient(Backward& b) {
  std::vector<Symbol> hits(b.site().input_count());
  for (size_t port = 0; port < hits.size(); ++port) hits[port] = matches(b.input(port), b.output());
  const Symbol share = b.gradient() / b.op("Sum", hits);
  for (size_t port = 0; port < hits.size(); ++port) b.give_broadcast(port, share * hits[port]);
}

Symbol base_gradient(Backward& b) {
  const Symbol g = b.gradient(), x = b.input(0), exponent = b.cast(b.input(1), x.dtype());
  const bool is_scalar = exponent.facts().is_constant() && exponent.facts().value.count() == 1;
  const double only = is_scalar ? b.site().real(1) : 0;
  if (only == 2) return g * x * 2;
  if (only == 3) return g * x * x * 3;
  // An exponent of 0 stays, since 0 to the power of -1 would make the slope NaN.
  const Symbol lowered = exponent - 1 + matches(exponent, number_like(x, 0));
  return g * applied("Pow", x, lowered) * exponent;
}

void power_gradient(Backward& b) {
  if (b.wants(0)) b.give_broadcast(0, base_gradient(b));
  if (!b.wants(1)) return;
  // A base of 0 gives its exponent nothing.
  const Symbol x = b.input(0), logarithm = applied("Log", x + matches(x, number_like(x, 0)));
  b.give_broadcast(1, b.cast(b.gradient() * b.output() * logarithm, b.input(1).dtype()));
}

Operator with_rules(Operator op, void (*gradient)(Backward&), Dim (*on_sizes)(Dim, Dim)) {
  op.symbolic = on_sizes;
  return with_gradient(std::move(op), gradient);
}

const OperatorFamily family{
    "Arithmetic",
    {
        with_rules(binary<dtypes::numbers>("Add", add), sum_gradient, [](Dim a, Dim b) { return a + b; }),
        with_rules(binary<dtypes::numbers>("Sub", subtract), difference_gradient,
                   [](Dim a, Dim b) { return a - b; }),
        with_rules(binary<dtypes::numbers>("Mul", multiply), product_gradient,
                   [](Dim a, Dim b) { return a * b; }),
        with_rules(binary<dtypes::numbers>("Div", divide), quotient_gradient, divide_sizes),
        with_rules(binary<dtypes::numbers>("Min", smaller, one_or_more), extreme_gradient,
                   [](Dim a, Dim b) { return min(a, b); }),
        with_rules(binary<dtypes::numbers>("Max", larger, one_or_more), extreme_gradient,
                   [](Dim a, Dim b) { return max(a, b); }),
        with_gradient(binary<dtypes::floats>("Sum", add, one_or_more), sum_gradient),
        with_gradient(elementwise("Mean", one_or_more, dtypes::floats, compute_mean), mean_gradient),
        with_gradient(elementwise("Mod", {2}, dtypes::numbers, compute_mod), remainder_gradient),
        with_gradient(power(), power_gradient),
    }};

}  // namespace
}  // namespace actorflow
