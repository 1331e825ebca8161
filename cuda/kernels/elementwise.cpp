// Graph kernels and lone element-wise nodes, as sweeps.
#include <algorithm>

#include "cuda/offers.hpp"
#include "engine/check.hpp"
#include "engine/ops/reduction.hpp"

namespace actorflow::cuda {
namespace {

// The shape that all the ports on the device broadcast to, if they do.
std::optional<Shape> whole_shape(const Ports& ports, const Site& site) {
  Shape whole;
  const auto take = [&](const Facts& facts) {
    const Shape shape = facts.nominal_shape();
    if (shape.size() > whole.size()) whole.insert(whole.begin(), shape.size() - whole.size(), 1);
    return std::equal(shape.rbegin(), shape.rend(), whole.rbegin(), [](int64_t size, int64_t& common) {
      if (common == 1) common = size;
      return size == 1 || size == common;
    });
  };
  for (size_t port = 0; port < site.input_count(); ++port) {
    if (is_on_gpu(ports.inputs[port]) && !take(site.input(port))) return std::nullopt;
  }
  return std::ranges::all_of(site.outputs, take) ? std::optional(whole) : std::nullopt;
}

// A fusion only bets that each reduction in it sees whole rows.
bool reduces_whole_rows(const Site& site, const Shape& whole, size_t axes) {
  const Subgraph& body = site.node().body;
  return !body || std::ranges::all_of(body->order(), [&](NodeId id) {
    const Node& member = body->node(id);
    if (!member.op.starts_with("Reduce")) return true;
    const Shape shape = site.interior[member.inputs[0]].nominal_shape();
    return std::equal(whole.end() - axes, whole.end(), shape.end() - axes);
  });
}

Launch bind_expression(const Expression& expression, const Ports& ports, const Site& site) {
  const auto whole = whole_shape(ports, site);
  if (!whole || !reduces_whole_rows(site, *whole, expression.reduced_axes)) return {};
  NodeSweep sweep(ports, site, *whole);
  sweep.reduce_from(whole->size() - expression.reduced_axes);
  const Texts results = add_expression(sweep.formula, expression, [&](int32_t port) {
    return is_on_gpu(ports.inputs[port]) ? sweep.read(port) : "0";
  });
  for (size_t port = 0; port < results.size(); ++port) sweep.write(port, results[port]);
  return sweep.launch();
}

void offer_expression(Query& query) {
  if (!require_reals(query)) return;
  const auto expression = expression_of(query.site);
  if (!query.require(expression && has_device_code(*expression),
                     "it has no device code for an operator or these operands")) {
    return;
  }
  // What no term reads is compiled in, or is a reduction's axes.
  Ports ports(query);
  ports.keep_on_host_from(0);
  for (const auto& term : expression->terms) {
    if (term.kind == Expression::Term::input && reals.contains(query.site.dtype(term.a)))
      ports.inputs[term.a].device = Device::cuda;
  }
  offer_in_each_layout(query, ports, std::bind_front(bind_expression, *expression));
}

// The operators that an expression lacks, or only has for floats.
struct Function {
  /// For input 0.
  DTypeSet dtypes;
  size_t inputs;
  std::string_view text;
};

constexpr DTypeSet integers = dtypes::integers, booleans = dtypes::booleans;

const std::map<std::string, Function> functions{
    {"Cast", {dtypes::all, 1, "x0"}},
    {"Where", {booleans, 3, "x0 ? x1 : x2"}},
    {"Equal", {dtypes::all, 2, "x0 == x1"}},
    {"Less", {dtypes::all, 2, "x0 < x1"}},
    {"LessOrEqual", {dtypes::all, 2, "x0 <= x1"}},
    {"Greater", {dtypes::all, 2, "x0 > x1"}},
    {"GreaterOrEqual", {dtypes::all, 2, "x0 >= x1"}},
    {"IsNaN", {reals, 1, "x0 != x0"}},
    {"Not", {booleans, 1, "!x0"}},
    {"And", {booleans, 2, "x0 && x1"}},
    {"Or", {booleans, 2, "x0 || x1"}},
    {"Xor", {booleans, 2, "x0 != x1"}},
    {"BitwiseAnd", {integers, 2, "x0 & x1"}},
    {"BitwiseOr", {integers, 2, "x0 | x1"}},
    {"BitwiseXor", {integers, 2, "x0 ^ x1"}},
    {"Add", {integers, 2, "uint64(x0) + x1"}},
    {"Sub", {integers, 2, "uint64(x0) - x1"}},
    {"Mul", {integers, 2, "uint64(x0) * x1"}},
    {"Neg", {integers, 1, "0 - uint64(x0)"}},
    {"Abs", {integers, 1, "x0 < 0 ? 0 - uint64(x0) : x0"}},
    {"Max", {integers, 2, "maximum(x0, x1)"}},
    {"Min", {integers, 2, "minimum(x0, x1)"}},
    {"Pow", {reals, 2, "powf(x0, x1)"}},
    {"Sign", {reals, 1, "x0 > 0 ? 1 : x0 < 0 ? -1 : x0"}},
    {"Softsign", {reals, 1, "x0 / (1 + fabsf(x0))"}},
};

Launch bind_function(const Ports& ports, const Site& site) {
  NodeSweep sweep(ports, site, site.output().nominal_shape());
  for (size_t port = 0; port < site.input_count(); ++port) sweep.read(port);
  sweep.write(0, std::string(functions.at(site.node().op).text));
  return sweep.launch();
}

void offer_function(Query& query) {
  const Site& site = query.site;
  const Function& function = functions.at(site.node().op);
  if (query.require(function.dtypes.contains(site.dtype(0)) && site.input_count() == function.inputs,
                    "it does not take these operands")) {
    offer_in_each_layout(query, Ports(query), bind_function);
  }
}

Launch bind_sum(const Ports& ports, const Site& site) {
  NodeSweep sweep(ports, site, site.output().nominal_shape());
  std::string sum = sweep.read(0);
  for (size_t port = 1; port < site.input_count(); ++port) sum += " + " + sweep.read(port);
  sweep.write(0, sum);
  return sweep.launch();
}

void offer_sum(Query& query) {
  // A kernel's arguments are limited.
  constexpr size_t max_inputs = 256;
  if (query.require(query.site.input_count() <= max_inputs, "it has too many inputs"))
    offer_in_each_layout(query, Ports(query), bind_sum);
}

const KernelRegistration registration{
    gpu_kernel("cuda.sum", {"Sum"}, offer_sum),
    gpu_kernel("cuda.expression", vector_operators(), offer_expression),
    gpu_kernel("cuda.function", names_in(functions), offer_function),
};

}  // namespace
}  // namespace actorflow::cuda
