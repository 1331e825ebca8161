#include <cmath>
#include <ranges>

#include "api/actorflow.h"
#include "api/engine.hpp"
#include "engine/check.hpp"
#include "engine/options/json_options.hpp"
#include "engine/tensor/containers.hpp"
#include "engine/tensor/dlpack.hpp"
#include "engine/tensor/stand_ins.hpp"

struct ActorflowEngine {
  actorflow::Engine engine;
};

struct ActorflowModel {
  explicit ActorflowModel(actorflow::Model loaded);

  actorflow::Model model;
  std::string info;
  std::vector<ActorflowPort> inputs, outputs;
  // What the ports point to, beside the model's own strings.
  std::vector<std::vector<const char*>> size_names;
};

struct ActorflowCancellation {
  std::shared_ptr<actorflow::Cancellation> cancellation = std::make_shared<actorflow::Cancellation>();
};

struct ActorflowResult {
  explicit ActorflowResult(const actorflow::Result& result);

  std::vector<std::pair<std::string, actorflow::Tensor>> tensors;
};

namespace actorflow {
namespace {

// Not a string, so that reporting a lack of memory needs none.
thread_local std::array<char, 4096> last_c_error{};

ActorflowStatus failed(ActorflowStatus status, std::string_view message) {
  last_c_error[message.copy(last_c_error.data(), last_c_error.size() - 1)] = '\0';
  return status;
}

// Sets `*handle` to what `make` returns. No exception leaves it.
template <class Handle, class Make>
ActorflowStatus give_handle(Handle** handle, const Make& make) noexcept {
  if (handle == nullptr) return failed(ACTORFLOW_ERROR, "the place for the handle is NULL");
  *handle = nullptr;
  try {
    *handle = make();
    return ACTORFLOW_OK;
  } catch (const Unsupported& error) {
    return failed(ACTORFLOW_UNSUPPORTED, error.what());
  } catch (const Cancelled& error) {
    return failed(ACTORFLOW_CANCELLED, error.what());
  } catch (const Busy& error) {
    return failed(ACTORFLOW_BUSY, error.what());
  } catch (const std::exception& error) {
    return failed(ACTORFLOW_ERROR, error.what());
  } catch (...) {
    return failed(ACTORFLOW_ERROR, "an operator threw something that is no exception");
  }
}

template <class T>
T* not_null(T* pointer, std::string_view what) {
  if (pointer == nullptr) fail("{} is NULL", what);
  return pointer;
}

template <class T>
std::span<const T> listed(const T* first, size_t count, std::string_view what) {
  return {count == 0 ? first : not_null(first, what), count};
}

ModelOptions options_from_c(const char* json) {
  return json == nullptr ? ModelOptions{} : model_options_from_json(json);
}

RunOptions options_from_c(const ActorflowRunOptions& given) {
  RunOptions options{.waits_when_full = given.fails_when_full == 0};
  if (given.cancellation != nullptr) options.cancellation = given.cancellation->cancellation;
  check(given.timeout_seconds >= 0, "a timeout cannot be {} seconds", given.timeout_seconds);
  constexpr double forever = 3e9;
  if (given.timeout_seconds > 0) {
    options.deadline = std::chrono::steady_clock::now() +
                       std::chrono::nanoseconds(std::llround(std::min(given.timeout_seconds, forever) * 1e9));
  }
  if (given.output_count > 0) options.outputs.emplace();
  for (const char* name : listed(given.outputs, given.output_count, "the list of outputs"))
    options.outputs->emplace_back(not_null(name, "an output's name"));
  return options;
}

Inputs inputs_from_c(const Model& model, std::span<const ActorflowInput> given) {
  Inputs inputs;
  for (const ActorflowInput& input : given) {
    const std::string name = not_null(input.name, "an input's name");
    Tensor tensor = in_context([&] { return fmt::format("input '{}'", name); },
                               [&] { return from_dlpack(input.tensor); });
    check(inputs.emplace(name, std::move(tensor)).second, "input '{}' is given twice", name);
  }
  for (const TensorInfo& port : model.inputs()) resolve_stand_ins(inputs, port.name, port.dtype);
  return inputs;
}

const ActorflowPort* port_at(const std::vector<ActorflowPort>& ports, size_t index) {
  return index < ports.size() ? &ports[index] : nullptr;
}

}  // namespace
}  // namespace actorflow

ActorflowModel::ActorflowModel(actorflow::Model loaded)
    : model(std::move(loaded)), info(model.info().json()) {
  const auto describe = [&](const actorflow::DeclaredPort& port, actorflow::DType dtype) -> ActorflowPort {
    std::vector<const char*>& names = size_names.emplace_back();
    for (const std::string& name : port.size_names) names.push_back(name.c_str());
    return {.name = port.name.c_str(),
            .type = port.type.c_str(),
            .dtype = actorflow::dlpack_dtype(dtype).value_or(DLDataType{}),
            .ndim = port.shape ? static_cast<int32_t>(port.shape->size()) : -1,
            .shape = port.shape ? port.shape->data() : nullptr,
            .size_names = names.data()};
  };
  for (const actorflow::DeclaredPort& port : model.info().inputs)
    inputs.push_back(describe(port, model.inputs().at(inputs.size()).dtype));
  for (const actorflow::DeclaredPort& port : model.info().outputs)
    outputs.push_back(describe(port, model.outputs().at(outputs.size()).dtype));
}

ActorflowResult::ActorflowResult(const actorflow::Result& result) {
  for (size_t port = 0; port < result.outputs.size(); ++port) {
    for (const auto& [suffix, part] : parts_of(result.outputs[port]))
      tensors.emplace_back((*result.infos)[port].name + suffix, part);
  }
}

using actorflow::give_handle;
using actorflow::not_null;

const char* actorflow_last_error() { return actorflow::last_c_error.data(); }

const char* actorflow_version() { return ACTORFLOW_VERSION; }

ActorflowStatus actorflow_engine_create(int threads, ActorflowEngine** engine) {
  return give_handle(engine, [&] { return new ActorflowEngine{actorflow::Engine({.threads = threads})}; });
}

void actorflow_engine_release(ActorflowEngine* engine) { delete engine; }

ActorflowStatus actorflow_model_load(const ActorflowEngine* engine, const char* path, const char* options,
                                     ActorflowModel** model) {
  return give_handle(model, [&] {
    return new ActorflowModel(
        not_null(engine, "the engine")
            ->engine.load(not_null(path, "the path"), actorflow::options_from_c(options)));
  });
}

ActorflowStatus actorflow_model_load_bytes(const ActorflowEngine* engine, const void* onnx, size_t size,
                                           const char* options, ActorflowModel** model) {
  return give_handle(model, [&] {
    const std::string_view bytes(static_cast<const char*>(not_null(onnx, "the model's data")), size);
    return new ActorflowModel(
        not_null(engine, "the engine")->engine.load_bytes(bytes, actorflow::options_from_c(options)));
  });
}

void actorflow_model_release(ActorflowModel* model) { delete model; }

size_t actorflow_model_input_count(const ActorflowModel* model) {
  return model == nullptr ? 0 : model->inputs.size();
}

size_t actorflow_model_output_count(const ActorflowModel* model) {
  return model == nullptr ? 0 : model->outputs.size();
}

const ActorflowPort* actorflow_model_input(const ActorflowModel* model, size_t index) {
  return model == nullptr ? nullptr : actorflow::port_at(model->inputs, index);
}

const ActorflowPort* actorflow_model_output(const ActorflowModel* model, size_t index) {
  return model == nullptr ? nullptr : actorflow::port_at(model->outputs, index);
}

const char* actorflow_model_metadata(const ActorflowModel* model, const char* key) {
  if (model == nullptr || key == nullptr) return nullptr;
  // Not `find`, whose string could fail to be allocated.
  for (const auto& [name, value] : model->model.info().metadata) {
    if (name == key) return value.c_str();
  }
  return nullptr;
}

const char* actorflow_model_info(const ActorflowModel* model) {
  return model == nullptr ? nullptr : model->info.c_str();
}

ActorflowStatus actorflow_cancellation_create(ActorflowCancellation** cancellation) {
  return give_handle(cancellation, [] { return new ActorflowCancellation; });
}

void actorflow_cancel(ActorflowCancellation* cancellation) {
  if (cancellation != nullptr) cancellation->cancellation->cancel();
}

void actorflow_cancellation_release(ActorflowCancellation* cancellation) { delete cancellation; }

ActorflowStatus actorflow_model_run(const ActorflowModel* model, const ActorflowInput* inputs,
                                    size_t input_count, const ActorflowRunOptions* options,
                                    ActorflowResult** result) {
  return give_handle(result, [&] {
    const actorflow::Model& loaded = not_null(model, "the model")->model;
    return new ActorflowResult(loaded.run(
        actorflow::inputs_from_c(loaded, actorflow::listed(inputs, input_count, "the list of inputs")),
        actorflow::options_from_c(options == nullptr ? ActorflowRunOptions{} : *options)));
  });
}

void actorflow_result_release(ActorflowResult* result) { delete result; }

size_t actorflow_result_count(const ActorflowResult* result) {
  return result == nullptr ? 0 : result->tensors.size();
}

const char* actorflow_result_name(const ActorflowResult* result, size_t index) {
  return index < actorflow_result_count(result) ? result->tensors[index].first.c_str() : nullptr;
}

ActorflowStatus actorflow_result_tensor(const ActorflowResult* result, const char* name,
                                        DLManagedTensorVersioned** tensor) {
  return give_handle(tensor, [&] {
    const auto& tensors = not_null(result, "the result")->tensors;
    const auto names = std::views::keys(tensors);
    const auto found = std::ranges::find(names, not_null(name, "the tensor's name"));
    actorflow::check(found != names.end(), "the result has no tensor '{}', but has {}", name, names);
    return actorflow::to_dlpack(found.base()->second);
  });
}
