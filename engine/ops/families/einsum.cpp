// Einsum, as a sequence of batched matmuls.
#include <map>
#include <ranges>
#include <utility>

#include "engine/check.hpp"
#include "engine/ops/copying.hpp"
#include "engine/ops/derivatives.hpp"
#include "engine/ops/matmul.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/placing.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

// A letter, or a negative number for an axis under the ellipsis, counted from the ellipsis's end.
using Label = int;
using Labels = std::vector<Label>;

constexpr std::string_view ellipsis = "...";

bool holds(const Labels& labels, Label label) { return std::ranges::find(labels, label) != labels.end(); }

Labels operator+(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Labels shared_with(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](Label label) { return !holds(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](Label label) { return holds(others, label); });
  return labels;
}

Labels parse_term(std::string_view term, int64_t ellipsis_rank) {
  Labels labels;
  const size_t dots = term.find(ellipsis);
  for (size_t at = 0; at < term.size(); ++at) {
    if (at == dots) {
      for (int64_t axis = ellipsis_rank; axis > 0; --axis) labels.push_back(static_cast<Label>(-axis));
      at += ellipsis.size() - 1;
      continue;
    }
    const Label letter = static_cast<unsigned char>(term[at]);
    check((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z', "the term '{}' is malformed", term);
    labels.push_back(letter);
  }
  return labels;
}

class Equation {
 public:
  explicit Equation(const Operands& node) {
    std::string text = node.attributes().text("equation");
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    const std::string_view left = std::string_view(text).substr(0, arrow);
    check(std::cmp_equal(std::ranges::count(left, ',') + 1, node.input_count()),
          "'{}' does not have {} operands", text, node.input_count());
    for (size_t port = 0, start = 0; port < node.input_count(); ++port) {
      const std::string_view term = left.substr(start, left.find(',', start) - start);
      add_input(term, node.dims(port));
      start += term.size() + 1;
    }
    if (arrow == std::string::npos) {
      imply_output();
    } else {
      set_output(std::string_view(text).substr(arrow + 2));
    }
  }

  Dims dims_of(const Labels& labels) const {
    Dims dims;
    for (Label label : labels) dims.push_back(sizes_.at(label));
    return dims;
  }
  int64_t count(const Labels& labels) const { return product(dims_of(labels)).size(); }

  std::vector<Labels> inputs;
  Labels output;

 private:
  void add_input(std::string_view term, const Dims& dims) {
    const Labels labels = parse_term(term, std::ssize(dims) - std::ssize(term) + std::ssize(ellipsis));
    check(labels.size() == dims.size(), "the term '{}' does not fit rank {}", term, dims.size());
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      const auto twin = std::ranges::find(labels, labels[axis]) - labels.begin();
      check(may_equal(dims[axis], dims[twin]), "the diagonal of '{}' needs equal sizes", term);
      Dim& size = sizes_.try_emplace(labels[axis], 1).first->second;
      size = broadcast(size, dims[axis]);
    }
    inputs.push_back(labels);
  }

  void imply_output() {
    for (Label label : std::views::keys(sizes_)) {
      int64_t uses = 0;
      for (const Labels& input : inputs) uses += std::ranges::count(input, label);
      if (label < 0 || uses == 1) output.push_back(label);
    }
  }

  void set_output(std::string_view term) {
    output = parse_term(term, sizes_.empty() ? 0 : -sizes_.begin()->first);
    for (Label label : output) {
      check(sizes_.contains(label) && std::ranges::count(output, label) == 1,
            "the output '{}' must name distinct axes of the inputs", term);
    }
  }

  std::map<Label, Dim> sizes_;
};

// A strided view of a tensor. Its labels are distinct, and it is constant along those that it lacks.
struct Term {
  Term(Tensor elements, const Labels& axes) : tensor(std::move(elements)) {
    const Strides steps = row_major_strides(tensor.shape());
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (tensor.shape()[axis] == 1) continue;
      if (!holds(labels, axes[axis])) labels.push_back(axes[axis]);
      strides[axes[axis]] += steps[axis];
    }
  }

  Strides strides_along(const Labels& axes) const {
    Strides result;
    for (Label label : axes) result.push_back(strides.contains(label) ? strides.at(label) : 0);
    return result;
  }

  void arrange_into(const Tensor& target, const Labels& axes) const {
    copy_into(target, tensor.bytes(), strides_along(axes));
  }

  Tensor tensor;
  Labels labels;
  std::map<Label, int64_t> strides;
};

Tensor as_matrices(const Equation& equation, const Term& term, const Labels& batch, const Labels& rows,
                   const Labels& columns) {
  const Labels axes = batch + rows + columns;
  const Shape shape = to_shape(equation.dims_of(axes));
  const Shape stack{equation.count(batch), equation.count(rows), equation.count(columns)};
  if (term.strides_along(axes) == row_major_strides(shape)) return term.tensor.reshaped(stack);
  const Tensor arranged(term.tensor.dtype(), shape);
  term.arrange_into(arranged, axes);
  return arranged.reshaped(stack);
}

// Sums over every label that is not kept. An operand that lacks such a label is repeated along it.
Term contract(const Equation& equation, const Term& a, const Term& b, const Labels& kept) {
  const Labels batch = shared_with(shared_with(a.labels, b.labels), kept);
  const Labels rows = without(shared_with(a.labels, kept), batch);
  const Labels columns = without(shared_with(b.labels, kept), batch);
  const Labels summed = without(a.labels + without(b.labels, a.labels), kept);
  const Labels axes = batch + rows + columns;
  const Tensor result(a.tensor.dtype(), to_shape(equation.dims_of(axes)));
  matmul_into(result, as_matrices(equation, a, batch, rows, summed),
              as_matrices(equation, b, batch, summed, columns));
  return {result, axes};
}

Term sum_others(const Equation& equation, const Term& term, const Labels& kept) {
  if (without(term.labels, kept).empty()) return term;
  return contract(equation, term, {cast(Tensor::scalar(1.0F), term.tensor.dtype()), {}}, kept);
}

Labels labels_needed(const Equation& equation, const std::vector<Term>& terms, size_t besides) {
  Labels labels = equation.output;
  for (size_t index = 0; index < terms.size(); ++index) {
    if (index != besides) labels = labels + without(terms[index].labels, labels);
  }
  return labels;
}

// Merges the last term into whichever other one gives the smallest result.
void contract_last(const Equation& equation, std::vector<Term>& terms) {
  const Term last = std::move(terms.back());
  terms.pop_back();
  const auto result_size = [&](size_t index) {
    const Labels both = last.labels + without(terms[index].labels, last.labels);
    return equation.count(shared_with(both, labels_needed(equation, terms, index)));
  };
  const size_t best = std::ranges::min(std::views::iota(size_t{0}, terms.size()), {}, result_size);
  terms[best] = contract(equation, terms[best], last, labels_needed(equation, terms, best));
}

void einsum(const Call& call) {
  const Equation equation(call);
  const Tensor& output = call.output();
  const DType dtype = matmul_dtypes.contains(output.dtype()) ? output.dtype() : DType::int32;
  std::vector<Term> terms;
  for (size_t port = 0; port < call.input_count(); ++port) {
    if (call.input(port).count() == 0) return output.fill_with_zeros();
    terms.emplace_back(cast(call.input(port), dtype), equation.inputs[port]);
  }
  for (size_t index = 0; index < terms.size(); ++index)
    terms[index] = sum_others(equation, terms[index], labels_needed(equation, terms, index));
  while (terms.size() > 1) contract_last(equation, terms);
  terms[0].tensor = cast(terms[0].tensor, output.dtype());
  terms[0].arrange_into(output, equation.output);
}

double einsum_work(const Site& site) {
  const Equation equation(site);
  double work = 0;
  for (size_t port = 1; port < equation.inputs.size(); ++port) {
    const Labels &a = equation.inputs[port - 1], &b = equation.inputs[port];
    work += 2.0 * static_cast<double>(equation.count(a + without(b, a)));
  }
  return work;
}

// Writes labels as letters, with one that the equation does not use for each axis under its ellipsis.
std::string spelled(const Labels& labels, std::string_view equation) {
  std::string spare = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", term;
  std::erase_if(spare, [&](char letter) { return equation.find(letter) != std::string_view::npos; });
  for (Label label : labels) {
    check<Unsupported>(-label <= std::ssize(spare), "its gradient would need more letters than there are");
    term += label < 0 ? spare[-label - 1] : static_cast<char>(label);
  }
  return term;
}

// The operand changes places with the result. Along a label that only it has, its gradient is constant.
Symbol operand_gradient(Backward& b, const Equation& equation, size_t port) {
  const std::string text = b.attributes().text("equation");
  const Labels& own = equation.inputs[port];
  std::vector<Symbol> operands{b.gradient()};
  Labels others = equation.output;
  std::string terms = spelled(others, text);
  for (size_t other = 0; other < equation.inputs.size(); ++other) {
    if (other == port) continue;
    operands.push_back(b.input(other));
    others = others + equation.inputs[other];
    terms += "," + spelled(equation.inputs[other], text);
  }
  Integers lone_axes;
  for (int64_t axis = 0; axis < std::ssize(own); ++axis) {
    check<Unsupported>(std::ranges::count(own, own[axis]) == 1, "a diagonal has no gradient");
    if (!holds(others, own[axis])) lone_axes.push_back(axis);
  }
  const Symbol sums =
      b.op("Einsum", operands, {{"equation", terms + "->" + spelled(shared_with(own, others), text)}});
  return applied("Expand", applied("Unsqueeze", sums, b.integers(lone_axes)), b.shape_of(b.input(port)));
}

void einsum_gradient(Backward& b) {
  const Equation equation(b.site());
  for (size_t port = 0; port < equation.inputs.size(); ++port) {
    if (b.wants(port)) b.give_broadcast(port, operand_gradient(b, equation, port));
  }
}

void einsum_sharding(Placing& p) {
  const Equation equation(p.site);
  std::map<Label, std::vector<ShardedAxis>> cuts;
  for (size_t port = 0; port < equation.inputs.size(); ++port) {
    for (size_t axis = 0; Label label : equation.inputs[port]) {
      if (std::ranges::count(equation.inputs[port], label) > 1) return;
      if (p.site.dims(port)[axis].size() != 1) cuts[label].push_back(ShardedAxis::input(port, axis));
      ++axis;
    }
  }
  for (auto& [label, own] : cuts) {
    const size_t axis = std::ranges::find(equation.output, label) - equation.output.begin();
    const bool is_kept = axis < equation.output.size(), is_shared = own.size() > 1;
    if (is_kept) own.push_back(ShardedAxis::output(0, axis));
    Strategy& strategy = p.split(std::move(own));
    strategy.result = is_kept ? Strategy::parts : Strategy::summands;
    strategy.is_by_head = is_kept && is_shared;
  }
}

const OperatorFamily family{"Matmuls",
                            {
                                {.name = "Einsum",
                                 .inputs = {1, Arity::any},
                                 .traits = {Trait::matmul},
                                 .dtypes = dtypes::numbers,
                                 .types = rules::same_dtypes,
                                 .shapes =
                                     [](Site& site) {
                                       const Equation equation(site);
                                       site.set_dims(0, equation.dims_of(equation.output));
                                     },
                                 .compute = einsum,
                                 .work = einsum_work,
                                 .gradient = einsum_gradient,
                                 .sharding = einsum_sharding},
                            }};

}  // namespace
}  // namespace actorflow
