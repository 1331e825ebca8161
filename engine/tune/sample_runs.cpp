#include "engine/tune/sample_runs.hpp"

#include <algorithm>
#include <cmath>

#include "engine/check.hpp"
#include "engine/passes/passes.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/threads/clock.hpp"

namespace actorflow {
namespace {

constexpr int64_t note_interval_ns = 5'000'000'000;

}  // namespace

SampleRuns::SampleRuns(const Graph& model, const std::vector<Sample>& samples, const TuningHost& host)
    : samples_(samples), host_(host) {
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    all_.push_back(sample);
    if (!is_set_aside(sample)) calibration_.push_back(sample);
  }
  host.note(fmt::format("Running the float model on {} samples, of which {} are set aside.", all_.size(),
                        all_.size() - calibration_.size()));
  run(model, all_, [&](const Sample& outputs) {
    for (size_t port = 0; port < outputs.size(); ++port)
      require_numbers(outputs[port],
                      fmt::format("the float model's output '{}'", model.output_names()[port]));
    reference_.push_back(outputs);
  });
}

void SampleRuns::run(Graph graph, const std::vector<size_t>& chosen, const Visit& visit) const {
  const TuningHost::Runner runner = host_.load(std::move(graph));
  int64_t noted_ns = now_ns();
  for (size_t done = 0; size_t sample : chosen) {
    in_context([&] { return fmt::format("sample {}", sample); }, [&] { visit(runner(samples_[sample])); });
    if (++done == chosen.size() || now_ns() < noted_ns + note_interval_ns) continue;
    noted_ns = now_ns();
    host_.note(fmt::format("  {} of {} runs", done, chosen.size()));
  }
}

OutputError SampleRuns::error_of(Graph graph) const {
  OutputError error;
  size_t sample = 0;
  run(std::move(graph), all_, [&](const Sample& outputs) { error.add(outputs, reference_[sample++]); });
  return error;
}

void SampleRuns::observe(Graph graph, const std::set<ValueId>& tensors,
                         const std::function<void(ValueId, const Tensor&)>& see) const {
  if (tensors.empty()) return;
  const size_t first = graph.outputs().size();
  for (ValueId id : tensors) graph.add_output(graph.value(id).name, id);
  run(std::move(graph), calibration_, [&](const Sample& outputs) {
    for (size_t port = first; ValueId id : tensors) see(id, cast(outputs[port++], DType::float32));
  });
}

Reals SampleRuns::mean_squares(Graph graph, size_t outputs, size_t runs) const {
  std::vector<size_t> chosen;
  chosen.reserve(runs);
  for (size_t index = 0; index < runs; ++index)
    chosen.push_back(calibration_[index * calibration_.size() / runs]);
  Reals squares(outputs);
  run(std::move(graph), chosen, [&](const Sample& results) {
    for (size_t port = results.size() - outputs; double& square : squares)
      square += std::pow(to_reals(results[port++])[0], 2) / static_cast<double>(runs);
  });
  return squares;
}

Graph SampleRuns::at_usual_sizes(Graph graph) const {
  std::vector<size_t> by_size = all_;
  std::ranges::stable_sort(by_size, {}, [&](size_t sample) { return samples_[sample].front().count(); });
  ModelOptions options;
  for (size_t port = 0; const std::string& name : input_names(graph))
    options.shapes[name] = samples_[by_size[by_size.size() / 2]][port++].shape();
  apply_options(graph, options);
  return graph;
}

}  // namespace actorflow
