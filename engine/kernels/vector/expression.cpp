#include "engine/kernels/vector/expression.hpp"

#include <algorithm>
#include <limits>
#include <map>

#include "engine/kernels/precision.hpp"
#include "engine/kernels/vector/tiles.hpp"
#include "engine/ops/inference.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/reduction.hpp"

namespace actorflow {
namespace {

using Term = Expression::Term;
constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr DTypeSet computed_in_float32 = dtypes::halves | DTypeSet{DType::float32};

bool is_scalar(const Site& site, size_t port) {
  return site.input(port).is_constant() && site.input(port).value.count() == 1;
}

std::optional<Term> clip_term(const Site& site) {
  float bounds[] = {static_cast<float>(site.attributes().real("min", -infinity)),
                    static_cast<float>(site.attributes().real("max", infinity))};
  for (size_t port = 1; port <= 2; ++port) {
    if (site.has_input(port) && !is_scalar(site, port)) return std::nullopt;
    bounds[port - 1] = static_cast<float>(site.real(port, bounds[port - 1]));
  }
  return Term{Term::function, "Clip", 0, absent, bounds[0], bounds[1]};
}

std::optional<Term> power_term(const Site& site) {
  const double exponent = is_scalar(site, 1) ? site.real(1) : 0;
  if (exponent != 2 && exponent != 3) return std::nullopt;
  return Term{Term::function, exponent == 2 ? "Square" : "Cube", 0};
}

Term unary_term(std::string_view name, double alpha = 0, double beta = 0) {
  return {Term::function, name, 0, absent, static_cast<float>(alpha), static_cast<float>(beta)};
}

// The term of a function whose operands are the node's inputs, and whose parameters are its attributes.
std::optional<Term> plain_term(const Site& site, std::string_view op) {
  const auto entry = vector_functions().find(op);
  if (entry == vector_functions().end()) return std::nullopt;
  const auto& [name, function] = *entry;
  if (site.input_count() != (function.is_binary() ? 2 : 1)) return std::nullopt;
  if (function.is_binary()) return Term{Term::function, name, 0, 1};
  return unary_term(name, site.attributes().real(function.alpha.attribute, function.alpha.fallback),
                    site.attributes().real(function.beta.attribute, function.beta.fallback));
}

// The operators that are a special case of another's function, or that take their parameters in another way.
const auto& special_terms() {
  static const std::map<std::string_view, std::function<std::optional<Term>(const Site&)>> terms{
      {"Clip", clip_term},
      {"Elu", [](const Site& site) { return unary_term("Selu", site.attributes().real("alpha", 1), 1); }},
      {"FakeQuantize",
       [](const Site& site) {
         return unary_term("FakeQuantize", site.attributes().real("scale"),
                           static_cast<double>(site.attributes().integer("zero_point")));
       }},
      {"Gelu",
       [](const Site& site) {
         return unary_term(site.attributes().choice("approximate", {"none", "tanh"}) == 0 ? "Gelu"
                                                                                          : "GeluTanh");
       }},
      {"Pow", power_term},
      {"Relu", [](const Site&) { return unary_term("Clip", 0, infinity); }},
      {"Sum", [](const Site& site) { return plain_term(site, "Add"); }},
  };
  return terms;
}

// A node as a term whose operands are the node's ports.
std::optional<Term> function_term(const Site& site) {
  const Operator* op = find_operator(site.node().op);
  if (op == nullptr || op->kind != Kind::elementwise || !site.has_input(0) ||
      !computed_in_float32.contains(site.dtype(0)))
    return std::nullopt;
  const auto special = special_terms().find(op->name);
  return special != special_terms().end() ? special->second(site) : plain_term(site, op->name);
}

std::optional<Term> reduction_term(const Site& site) {
  static const std::map<std::string_view, Term> terms{
      {"ReduceSum", {Term::reduction, "ReduceSum", 0, absent, 0, 1}},
      {"ReduceMean", {Term::mean, "ReduceSum", 0, absent, 0, 1}},
      {"ReduceMax", {Term::reduction, "ReduceMax", 0, absent, -infinity, 1}},
      {"ReduceMin", {Term::reduction, "ReduceMin", 0, absent, infinity, 1}}};
  const auto entry = terms.find(site.node().op);
  return entry == terms.end() ? std::nullopt : std::optional(entry->second);
}

std::optional<size_t> trailing_axes(const Site& site) {
  if (!reduction_term(site) || !computed_in_float32.contains(site.dtype(0)) ||
      !site.attributes().flag("keepdims", true) || !site.input(0).dims ||
      (site.has_input(1) && !site.input(1).is_constant())) {
    return std::nullopt;
  }
  const auto reduced = reduced_axes(site);
  const size_t count = std::ranges::count(reduced, true);
  return count > 0 && std::ranges::is_sorted(reduced) ? std::optional(count) : std::nullopt;
}

class Builder {
 public:
  int32_t add(Term term) {
    // x * Sigmoid(x) is common enough to be worth one pass.
    for (const auto& [x, gate] : {std::pair(term.a, term.b), {term.b, term.a}}) {
      if (term.name == "Mul" && expression.terms[gate].name == "Sigmoid" && expression.terms[gate].a == x)
        return add({Term::function, "Swish", x, absent, 1});
    }
    expression.terms.push_back(term);
    return static_cast<int32_t>(expression.terms.size() - 1);
  }

  // `operand(port)` gives the term for an input of the node that is not a scalar constant.
  std::optional<int32_t> add_node(const Site& site, const std::function<int32_t(int32_t)>& operand) {
    const auto axes = trailing_axes(site);
    auto term = axes ? reduction_term(site) : function_term(site);
    if (!term || (axes && expression.reduced_axes != 0 && expression.reduced_axes != *axes))
      return std::nullopt;
    expression.reduced_axes = axes.value_or(expression.reduced_axes);
    const bool rounds = pinned_dtype(site.node()) == DType::float16;
    const auto rounded = [&](int32_t index) {
      return rounds ? add({Term::function, "RoundToFloat16", index}) : index;
    };
    for (int32_t* port : {&term->a, &term->b}) {
      if (*port == absent) continue;
      *port = rounded(is_scalar(site, *port)
                          ? add({.kind = Term::constant, .alpha = static_cast<float>(site.real(*port))})
                          : operand(*port));
    }
    return rounded(add(*term));
  }

  // Adds the nodes that follow from the values in `terms`. Returns false if one of them cannot be a term.
  bool add_graph(const Graph& graph, std::map<ValueId, int32_t> terms) {
    for (NodeId id : graph.order()) {
      const Node& node = graph.node(id);
      const auto is_known = [&](ValueId input) { return terms.contains(input); };
      if (id == graph.output_node() || std::ranges::none_of(node.inputs, is_known)) continue;
      bool is_whole = true;
      const auto term = add_node(Site(node, input_facts(graph, node)), [&](int32_t port) {
        is_whole &= is_known(node.inputs[port]);
        return terms[node.inputs[port]];
      });
      if (!term || !is_whole) return false;
      terms[node.outputs[0]] = *term;
    }
    for (ValueId output : graph.outputs()) {
      if (!terms.contains(output)) return false;
      expression.outputs.push_back(terms[output]);
    }
    return true;
  }

  Expression expression;
};

}  // namespace

Texts vector_operators() {
  std::set<std::string_view> names{"GraphKernel"};
  for (const auto& [name, function] : vector_functions()) {
    if (function.is_operator) names.insert(name);
  }
  for (const auto& [name, term] : special_terms()) names.insert(name);
  return {names.begin(), names.end()};
}

bool is_vector_function(const Graph& graph, const Node& node) {
  return function_term(Site(node, input_facts(graph, node))).has_value();
}

std::optional<size_t> trailing_reduction(const Graph& graph, const Node& node) {
  return trailing_axes(Site(node, input_facts(graph, node)));
}

std::optional<Expression> expression_of(const Site& site) {
  Builder builder;
  const auto input = [&](int32_t port) { return builder.add({.kind = Term::input, .a = port}); };
  if (const Subgraph& body = site.node().body) {
    std::map<ValueId, int32_t> terms;
    for (int32_t port = 0; ValueId id : body->inputs()) terms[id] = input(port++);
    if (!builder.add_graph(*body, std::move(terms))) return std::nullopt;
  } else if (const auto term = builder.add_node(site, input)) {
    builder.expression.outputs = {*term};
  } else {
    return std::nullopt;
  }
  return builder.expression;
}

Expression expression_from(const Graph& body, ValueId start) {
  Builder builder;
  builder.add_graph(body, {{start, builder.add({.kind = Term::input, .a = 0})}});
  return builder.expression;
}

}  // namespace actorflow
