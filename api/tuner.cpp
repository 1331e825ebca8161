#include "api/tuner.hpp"

#include <cmath>

#include "actors/runtime.hpp"
#include "engine/check.hpp"
#include "engine/files/notes.hpp"
#include "engine/tune/float_model.hpp"
#include "engine/tune/tuning.hpp"

namespace actorflow {
namespace {

namespace fs = std::filesystem;

TuningHost host_on(const std::shared_ptr<Runtime>& runtime, const TuneOptions& options) {
  // All that it loads are versions of one model, so they have one id.
  const ModelOptions loading{.graph_id = runtime->next_graph_id(), .cancellation = options.cancellation};
  const auto supervise = [=](Graph graph, PipelineKind pipeline_kind, CandidateTable candidates = {}) {
    return std::make_shared<const SupervisedGraph>(runtime,
                                                   Loading{.import = [&] { return std::move(graph); },
                                                           .options = loading,
                                                           .pipeline_kind = pipeline_kind,
                                                           .candidates = std::move(candidates)});
  };
  const auto load = [=](Graph graph) -> TuningHost::Runner {
    return [=, model = supervise(std::move(graph), PipelineKind::inference)](const Sample& inputs) {
      Outcome outcome = model->run(inputs, {options.cancellation});
      if (outcome.error) std::rethrow_exception(outcome.error);
      return std::move(outcome.outputs);
    };
  };
  const auto plan = [=](Graph graph) {
    const auto planned = supervise(std::move(graph), PipelineKind::costing);
    return std::shared_ptr<const Plan>(planned, &planned->plan());
  };
  const auto negotiate = [=](const Graph& graph, CandidateTable candidates) {
    return supervise(graph, PipelineKind::negotiating, std::move(candidates))->plan().agreement.choices;
  };
  const auto note = [=](std::string_view line) {
    if (options.is_verbose) print_note(line);
  };
  return {.load = load, .plan = plan, .negotiate = negotiate, .note = note};
}

}  // namespace

struct Tuner::State {
  /// `read` takes the least operator set.
  State(const Engine& engine, const std::function<OnnxModel(int)>& read)
      : runtime(engine.runtime()),
        original(files.guard([&] { return read(oldest_opset); })),
        upgraded(original.opset < least_tuned_opset ? read(least_tuned_opset) : original) {
    require_float_model(original.graph);
    runtime->tracer().protect(files);
  }

  std::shared_ptr<Runtime> runtime;
  InputFiles files;
  OnnxModel original, upgraded;
};

Tuner::Tuner(const Engine& engine, const fs::path& model)
    : Tuner(std::make_shared<State>(engine, [&](int opset) { return read_onnx_file(model, opset); })) {}

Tuner::Tuner(const Engine& engine, const GraphBuilder& builder)
    : Tuner(from_bytes(engine, builder.to_onnx())) {}

Tuner Tuner::from_bytes(const Engine& engine, std::string_view onnx) {
  return Tuner(std::make_shared<State>(engine, [&](int opset) { return read_onnx_bytes(onnx, opset); }));
}

Texts Tuner::input_names() const { return actorflow::input_names(state_->original.graph); }

void Tuner::check_output(const fs::path& path, const InputFiles& samples) const {
  state_->files.protect_from(path);
  samples.protect_from(path);
  actorflow::check_output(path, OutputKind::model);
}

TunedModel Tuner::tune(const Dataset& samples, const TuneOptions& options) const {
  return tune_on(samples_for(state_->original.graph, samples), samples.files(), options);
}

TunedModel Tuner::tune(const std::vector<Inputs>& samples, const TuneOptions& options) const {
  return tune_on(samples_for(state_->original.graph, samples), {}, options);
}

TunedModel Tuner::tune_on(const std::vector<Sample>& samples, InputFiles files,
                          const TuneOptions& options) const {
  check(options.tolerance > 0 && options.tolerance < 1,
        "the tolerance is a relative error above 0 and below 1, such as 0.01, not {}", options.tolerance);
  state_->runtime->tracer().protect(files);
  files.add(state_->files);
  return {std::make_shared<const Tuned>(tune_model(state_->original, state_->upgraded, samples,
                                                   options.tolerance, host_on(state_->runtime, options))),
          std::move(files)};
}

TunedModel::TunedModel(std::shared_ptr<const Tuned> tuned, InputFiles inputs)
    : tuned_(std::move(tuned)), inputs_(std::move(inputs)) {}

const TuningReport& TunedModel::report() const { return tuned_->report; }

std::string TunedModel::onnx() const { return export_onnx(tuned_->model); }

void TunedModel::save(const fs::path& path) const {
  InputFiles(inputs_).guard([&] { save_onnx(tuned_->model, path, OutputKind::model); });
}

}  // namespace actorflow
