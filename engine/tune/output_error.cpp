#include "engine/tune/output_error.hpp"

#include <algorithm>
#include <cmath>

#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
// Both the samples at hand and the unseen ones are off from the true mean by about one.
constexpr double bound_in_standard_errors = 2.5;

}  // namespace

OutputError::Term OutputError::compare(const Tensor& got, const Tensor& expected, bool is_real) {
  if (got.shape() != expected.shape()) return {infinity, 0};
  Term term;
  const Reals values = to_reals(got);
  for (size_t index = 0; double wanted : to_reals(expected)) {
    const double value = values[index++];
    if (value != wanted) term.difference += is_real ? (value - wanted) * (value - wanted) : 1;
    if (std::isfinite(wanted)) term.size += is_real ? wanted * wanted : 1;
  }
  return term;
}

void OutputError::add(const Sample& got, const Sample& expected) {
  outputs_.resize(expected.size());
  for (size_t port = 0; Output& output : outputs_) {
    output.is_real = (dtypes::floats | dtypes::halves).contains(expected[port].dtype());
    output.terms.push_back(compare(got[port], expected[port], output.is_real));
    ++port;
  }
}

OutputError::Ratio OutputError::Output::pooled(const std::function<bool(size_t)>& counts) const {
  std::vector<Term> counted;
  Term total;
  for (size_t sample = 0; const Term& term : terms) {
    if (!counts(sample++)) continue;
    counted.push_back(term);
    total = {total.difference + term.difference, total.size + term.size};
  }
  if (total.difference == 0) return {};
  const double ratio = total.difference / total.size;
  if (!std::isfinite(ratio)) return {infinity};
  double spread = 0;
  for (const Term& term : counted) spread += std::pow(term.difference - ratio * term.size, 2);
  return {ratio, std::sqrt(spread) / total.size};
}

double OutputError::worst(const std::function<double(const Output&)>& ratio_of) const {
  double largest = 0;
  for (const Output& output : outputs_)
    largest = std::max(largest, output.is_real ? std::sqrt(ratio_of(output)) : ratio_of(output));
  return largest;
}

double OutputError::on_calibration() const {
  return worst([](const Output& output) { return output.pooled(std::not_fn(is_set_aside)).value; });
}

double OutputError::on_set_aside() const {
  return worst([](const Output& output) { return output.pooled(is_set_aside).value; });
}

// The model was fitted to most of the samples, so those set aside count alone where they do worse.
double OutputError::upper_bound() const {
  return worst([](const Output& output) {
    const Ratio all = output.pooled([](size_t) { return true; });
    return std::max(all.value, output.pooled(is_set_aside).value) +
           bound_in_standard_errors * all.standard_error;
  });
}

}  // namespace actorflow
