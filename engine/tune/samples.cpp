#include "engine/tune/samples.hpp"

#include <algorithm>
#include <ranges>

#include "engine/check.hpp"
#include "engine/run/request.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/train/batch_format.hpp"

namespace actorflow {
namespace {

constexpr int64_t min_samples = 8;
// One to calibrate on, and one to set aside.
constexpr int64_t min_runs = 2;

int64_t runs_needed(int64_t batch) { return std::max(min_runs, divide_up(min_samples, batch)); }

void require_enough(int64_t count, int64_t batch) {
  const int64_t needed = runs_needed(batch) * batch;
  check(count >= needed,
        "too few samples: tuning needs at least {}{}, since it sets a quarter aside to check the result, and "
        "the data has {}; about 64 real ones work well",
        needed, batch > 1 ? fmt::format(" for a model whose batch is {}", batch) : "", count);
}

// Copies of a sample say nothing new, and one that is set aside would not be unseen.
void require_variety(const std::vector<Sample>& samples, int64_t needed) {
  std::vector<const Sample*> distinct;
  for (const Sample& sample : samples) {
    const auto is_same = [&](const Sample* other) {
      return std::ranges::equal(sample, *other,
                                [](const Tensor& a, const Tensor& b) { return identical(a, b); });
    };
    if (std::ranges::none_of(distinct, is_same)) distinct.push_back(&sample);
    if (std::ssize(distinct) == needed) return;
  }
  fail("too few samples: tuning needs at least {} that differ, and the data repeats the same {}", needed,
       distinct.size());
}

Sample conform(const Graph& model, const NamedTensors& arrays) {
  Sample sample;
  for (ValueId id : model.inputs()) {
    const Value& input = model.value(id);
    if (!arrays.contains(input.name))
      fail("it has no array '{}'; it has {}, and needs {}", input.name, std::views::keys(arrays),
           input_names(model));
    sample.push_back(in_dtype(input.name, arrays.at(input.name), input.facts.dtype));
    require_numbers(sample.back(), fmt::format("input '{}'", input.name));
  }
  check_inputs(model, sample);
  return sample;
}

std::vector<Sample> conform(const Graph& model, const std::vector<NamedTensors>& runs, int64_t batch) {
  std::vector<Sample> samples;
  for (const NamedTensors& run : runs) {
    const int64_t first = std::ssize(samples) * batch;
    const auto place = [&] {
      return batch == 1 ? fmt::format("sample {}", first)
                        : fmt::format("samples {} to {}", first, first + batch - 1);
    };
    samples.push_back(in_context(place, [&] { return conform(model, run); }));
  }
  require_variety(samples, runs_needed(batch));
  return samples;
}

const Dims* declared_dims(const Graph& model, const std::string& name) {
  for (ValueId id : model.inputs()) {
    if (const Value& input = model.value(id); input.name == name && input.facts.dims)
      return &*input.facts.dims;
  }
  return nullptr;
}

int64_t fixed_batch(const Graph& model, const Dataset& data) {
  for (const auto& [name, array] : data.arrays()) {
    const Dims* dims = declared_dims(model, name);
    if (dims != nullptr && dims->size() == array.rank() && dims->front().is_fixed())
      return std::max<int64_t>(dims->front().size(), 1);
  }
  return 1;
}

}  // namespace

Texts input_names(const Graph& model) {
  Texts names;
  for (ValueId id : model.inputs()) names.push_back(model.value(id).name);
  return names;
}

std::vector<Sample> samples_for(const Graph& model, const Dataset& data) {
  const int64_t batch = fixed_batch(model, data);
  require_enough(data.size(), batch);
  std::vector<NamedTensors> runs;
  const BatchStream next = data.batches({.batch = batch, .shuffles = false, .drops_last = true}, 0).open({});
  while (const auto parts = next()) {
    for (auto& [name, rows] : runs.emplace_back(parts->front())) {
      const Dims* dims = declared_dims(model, name);
      if (batch == 1 && dims != nullptr && rows.rank() == dims->size() + 1)
        rows = rows.reshaped({rows.shape().begin() + 1, rows.shape().end()});
    }
  }
  return conform(model, runs, batch);
}

std::vector<Sample> samples_for(const Graph& model, const std::vector<NamedTensors>& runs) {
  require_enough(std::ssize(runs), 1);
  return conform(model, runs, 1);
}

void require_numbers(const Tensor& tensor, std::string_view what) {
  if (!(dtypes::floats | dtypes::halves).contains(tensor.dtype())) return;
  for (double value : to_reals(tensor)) {
    check(value < std::numeric_limits<double>::infinity(), "{} holds {}", what,
          std::isnan(value) ? "NaN" : "infinity");
  }
}

}  // namespace actorflow
