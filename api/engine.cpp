#include "api/engine.hpp"

#include <utility>

#include "actors/runtime.hpp"
#include "api/default_dump.hpp"
#include "engine/files/inputs.hpp"
#include "engine/onnx/description.hpp"
#include "engine/onnx/loading.hpp"

namespace actorflow {
namespace {

Model load_graph(const std::shared_ptr<Runtime>& runtime, const std::function<ImportedModel()>& import,
                 ModelOptions options, const std::filesystem::path& file = {}) {
  InputFiles inputs;
  const auto dump = inputs.guard([&] { return dump_or_default(std::exchange(options.dump, nullptr)); });
  ImportedModel imported;
  // It may run on another thread, whose reading the caller's guards do not see.
  const auto guarded_import = [&] {
    imported = inputs.guard(import);
    return std::move(imported.graph);
  };
  auto graph = std::make_shared<SupervisedGraph>(runtime, guarded_import, std::move(options), file);
  Model model(std::move(graph), std::move(imported.info), std::move(imported.defaults));
  note_inputs(inputs);
  runtime->tracer().protect(inputs);
  if (dump) model.start_dump(*dump);
  return model;
}

}  // namespace

std::string_view version() { return ACTORFLOW_VERSION; }

ModelInfo inspect(const std::filesystem::path& path) { return inspect_onnx_file(path); }
ModelInfo inspect_bytes(std::string_view onnx) { return inspect_onnx_bytes(onnx); }

Engine::Engine(const EngineOptions& options)
    : runtime_(Runtime::create(options.threads, options.shuffle_seed, options.memory_limit)) {
  if (!options.trace.empty()) start_trace(options.trace, options.trace_steps);
}

int Engine::threads() const { return runtime_->threads(); }

EngineStats Engine::stats() const { return runtime_->stats(); }

Model Engine::load(const std::filesystem::path& path, ModelOptions options,
                   const Overrides& overrides) const {
  return load_graph(runtime_, [&] { return import_model_file(path, overrides); }, std::move(options), path);
}

Model Engine::load_bytes(std::string_view onnx, ModelOptions options, const Overrides& overrides) const {
  return load_graph(runtime_, [&] { return import_model_bytes(onnx, overrides); }, std::move(options));
}

Model Engine::load(const GraphBuilder& builder, ModelOptions options) const {
  return load_graph(
      runtime_, [&] { return ImportedModel{builder.graph(), describe_graph(builder.graph())}; },
      std::move(options));
}

void Engine::start_trace(const std::filesystem::path& path, const std::string& steps) const {
  runtime_->tracer().start(path, threads(), steps);
}

void Engine::stop_trace() const { runtime_->tracer().stop(); }

void Engine::flush() const {
  Tracer& tracer = runtime_->tracer();
  runtime_->dumps().flush();
  tracer.flush();
}

}  // namespace actorflow
