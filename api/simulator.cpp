#include "api/simulator.hpp"

#include <mutex>

#include "actors/job.hpp"
#include "engine/check.hpp"
#include "engine/cluster/gpt.hpp"
#include "engine/cluster/layout_search.hpp"
#include "engine/cluster/step_work.hpp"
#include "engine/files/inputs.hpp"
#include "engine/onnx/onnx.hpp"
#include "engine/onnx/outline.hpp"

namespace actorflow {
namespace {

// What an exporter merged or folded changes values, which a simulation has none of.
std::function<Graph(int)> source_of(Graph graph, ModelChoices choices) {
  choices.as_is = true;
  Texts notes;
  return [model = training_model(std::move(graph), choices, notes).graph](int) { return model; };
}

std::function<Graph(int)> source_of(const std::filesystem::path& model, const ModelChoices& choices) {
  if (!GptSizes::is_described_by(model.native())) return source_of(import_onnx_outline(model), choices);
  check(choices.freeze.empty() && choices.train_only.empty(), "a gpt: model trains all of its weights");
  return [sizes = GptSizes::parse(model.native())](int parts) { return gpt_graph(sizes, parts); };
}

void fix_all_but_the_batch(Graph& graph, const std::map<std::string, Shape>& shapes) {
  for (ValueId id : graph.inputs()) {
    Value& input = graph.value(id);
    Dims& dims = input.facts.dims.value();
    for (size_t axis = 1; axis < dims.size(); ++axis) {
      check(dims[axis].is_fixed() || shapes.contains(input.name),
            "input '{0}' is {1}, and its time depends on that open size; give it, as in --shape {0}=1x128",
            input.name, input.facts);
      dims[axis] = dims[axis].size();
    }
  }
}

double parameter_bytes(const Graph& graph) {
  double bytes = 0;
  for (ValueId id : trained_values(graph))
    bytes +=
        graph.value(id).facts.nominal_count() * static_cast<double>(size_of(graph.value(id).facts.dtype));
  return bytes;
}

}  // namespace

struct Simulator::State {
  NominalSizes completed(NominalSizes sizes) const {
    check(sizes.batch >= 1, "the batch must be at least 1, not {}", sizes.batch);
    sizes.shapes.insert(options.model.shapes.begin(), options.model.shapes.end());
    return sizes;
  }

  std::vector<Graph> sketch(const NominalSizes& sizes, const ParallelLayout& layout) const {
    layout.validate();
    Graph graph = source(layout.tensor);
    check_shapes_name_inputs(graph, options.model.shapes);
    share_batch_axis(graph, sizes, layout);
    fix_all_but_the_batch(graph, sizes.shapes);
    TrainOptions training = options.training;
    training.layout = layout;
    training.decay = Decay::constant;  // A schedule takes no time, and would want to know its end.
    PlanOptions planned = options.model;
    planned.shapes.clear();
    planned.graph_id = planned.graph_id.value_or(0);
    planned.training = std::make_shared<const TrainOptions>(training);
    return sketch_stages(engine.runtime(), std::move(graph), planned);
  }

  Source source;
  Engine engine;
  TrainerOptions options;
  InputFiles inputs;

  std::mutex mutex;
  NominalSizes last_sizes;
  std::optional<StepWork> last_work;
};

Simulator::Simulator(Source source, const Engine& engine, TrainerOptions options)
    : state_(std::make_shared<State>(std::move(source), engine, std::move(options))) {}

Simulator::Simulator(const Engine& engine, const std::filesystem::path& model, const TrainerOptions& options)
    : Simulator(Source(), engine, options) {
  state_->source = state_->inputs.guard([&] { return source_of(model, options.choices); });
  engine.runtime()->tracer().protect(state_->inputs);
}

Simulator::Simulator(const Engine& engine, const GraphBuilder& builder, const TrainerOptions& options)
    : Simulator(source_of(with_initializers(builder.graph()), options.choices), engine, options) {}

Simulator Simulator::from_bytes(const Engine& engine, std::string_view onnx, const TrainerOptions& options) {
  return {source_of(import_onnx_bytes(onnx), options.choices), engine, options};
}

Prediction Simulator::predict(const Cluster& cluster, const NominalSizes& given,
                              const Scenario& scenario) const {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  state.inputs.protect_from(scenario.trace);
  const NominalSizes sizes = state.completed(given);
  if (!state.last_work || sizes != state.last_sizes) {
    const ParallelLayout& layout = state.options.training.layout;
    state.last_work.emplace(state.sketch(sizes, layout), layout, sizes.batch, state.options.model.precision);
    state.last_sizes = sizes;
  }
  return actorflow::predict(*state.last_work, cluster, scenario);
}

std::vector<Prediction> Simulator::search(const Cluster& cluster, const NominalSizes& given,
                                          size_t count) const {
  const State& state = *state_;
  const NominalSizes sizes = state.completed(given);
  constexpr double weights_and_gradients = 2;
  return search_layouts({state.options.training.layout, sizes.batch, state.options.model.precision,
                         weights_and_gradients * parameter_bytes(state.source(1)),
                         [&](const ParallelLayout& layout) { return state.sketch(sizes, layout); }},
                        cluster, count);
}

}  // namespace actorflow
