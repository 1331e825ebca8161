#include "api/model.hpp"

#include <algorithm>

#include "actors/runtime.hpp"
#include "api/engine.hpp"
#include "engine/check.hpp"
#include "engine/onnx/description.hpp"
#include "engine/onnx/random_shapes.hpp"
#include "engine/options/dump_options.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/containers.hpp"
#include "engine/threads/forks.hpp"

namespace actorflow {
namespace {

TensorInfo info_of(const std::string& name, const Facts& facts) {
  TensorInfo info{name, facts.dtype, {}};
  const auto& dims = is_container(facts.dtype) ? facts.item_dims : facts.dims;
  if (!dims) return info;
  info.shape.emplace();
  for (Dim dim : *dims) info.shape->push_back(dim.is_fixed() ? dim.size() : any_size);
  return info;
}

std::string names_of(const std::vector<TensorInfo>& infos) {
  Texts names;
  for (const TensorInfo& info : infos) names.push_back(fmt::format("'{}'", info.name));
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

Result result_of(Outcome outcome, Result blank) {
  if (outcome.error) std::rethrow_exception(outcome.error);
  blank.outputs = std::move(outcome.outputs);
  for (Tensor& output : blank.outputs) {
    if (is_container(output.dtype())) output = with_own_items(std::move(output));
  }
  blank.global_step = outcome.step;
  return blank;
}

Tensor random_tensor(DType dtype, Shape shape, RandomStream random) {
  const bool is_real = (dtypes::floats | dtypes::halves).contains(dtype);
  const Tensor tensor(DType::float32, std::move(shape));
  for (uint64_t index = 0; float& value : tensor.values<float>()) {
    value = static_cast<float>(is_real ? random.normal(index) : static_cast<double>(random.bits(index) % 2));
    ++index;
  }
  return cast(tensor, dtype);
}

}  // namespace

const Tensor& Result::operator[](std::string_view name) const {
  const auto found = std::ranges::find(*infos, name, &TensorInfo::name);
  if (found == infos->end())
    fail("the result has no output '{}'; its outputs are {}", name, names_of(*infos));
  return outputs[found - infos->begin()];
}

struct Model::Holder {
  // Null once the model is closed.
  std::shared_ptr<const SupervisedGraph> get() {
    if (fork_generation() != generation) return graph;
    const std::lock_guard lock(mutex);
    return graph;
  }

  std::shared_ptr<const SupervisedGraph> take() {
    if (fork_generation() != generation) return nullptr;
    const std::lock_guard lock(mutex);
    return std::move(graph);
  }

  std::shared_ptr<const SupervisedGraph> graph;
  // The child of a fork may find it held for ever, and so leaves the graph as it is.
  std::mutex mutex;
  int generation = fork_generation();
};

Model::Model(std::shared_ptr<const SupervisedGraph> loaded, ModelInfo info, Inputs defaults)
    : holder_(std::make_shared<Holder>(std::move(loaded))),
      graph_id_(graph()->id()),
      info_(std::make_shared<const ModelInfo>(with_planned_shapes(std::move(info), graph()->plan().graph))),
      defaults_(std::make_shared<const Inputs>(std::move(defaults))) {
  const Graph& planned = graph()->plan().graph;
  std::vector<TensorInfo> inputs, outputs;
  for (ValueId id : planned.inputs())
    inputs.push_back(info_of(planned.value(id).name, planned.value(id).facts));
  for (ValueId id : planned.outputs())
    outputs.push_back(info_of(planned.output_names()[outputs.size()], planned.value(id).facts));
  inputs_ = std::make_shared<const std::vector<TensorInfo>>(std::move(inputs));
  outputs_ = std::make_shared<const std::vector<TensorInfo>>(std::move(outputs));
}

std::shared_ptr<const SupervisedGraph> Model::graph() const {
  auto held = holder_->get();
  check(held != nullptr, "the model is closed");
  return held;
}

void Model::close(const RunOptions& options) const {
  if (const auto held = holder_->get()) held->drain(options);
  if (auto held = holder_->take()) SupervisedGraph::unload(std::move(held));
}

std::vector<Tensor> Model::in_order(const Inputs& inputs) const {
  std::vector<Tensor> tensors;
  tensors.reserve(inputs_->size());
  const TensorInfo* missing = nullptr;
  size_t known = 0;
  for (const TensorInfo& info : *inputs_) {
    if (const auto found = inputs.find(info.name); found != inputs.end()) {
      tensors.push_back(is_container(info.dtype) ? with_optionality(found->second, info.dtype)
                                                 : found->second);
      ++known;
    } else if (const auto fallback = defaults_->find(info.name); fallback != defaults_->end()) {
      tensors.push_back(fallback->second);
    } else if (is_optional(info.dtype)) {
      tensors.push_back(make_optional(item_dtype(info.dtype)));
    } else if (missing == nullptr) {
      missing = &info;
    }
  }
  // A name that is misspelt explains the one that is missing, so it comes first.
  for (auto given = inputs.begin(); known != inputs.size() && given != inputs.end(); ++given) {
    if (std::ranges::count(*inputs_, given->first, &TensorInfo::name) != 0) continue;
    check(std::ranges::count(info_->initializers, given->first) == 0,
          "'{}' is an initializer, and so a constant. Replace it or make it overridable when you load the "
          "model",
          given->first);
    fail("the model has no input '{}'; its inputs are {}", given->first, names_of(*inputs_));
  }
  if (missing != nullptr)
    fail("input '{}' is missing; the model's inputs are {}", missing->name, names_of(*inputs_));
  return tensors;
}

Result Model::blank_result(const RunOptions& options) const {
  if (!options.outputs) return {.infos = outputs_, .graph_id = graph_id()};
  auto chosen = std::make_shared<std::vector<TensorInfo>>();
  for (const std::string& name : *options.outputs)
    chosen->push_back((*outputs_)[port_named(graph()->plan().graph.output_names(), name, "output")]);
  return {.infos = std::move(chosen), .graph_id = graph_id()};
}

Result Model::run(const Inputs& inputs, const RunOptions& options) const {
  Result blank = blank_result(options);
  return result_of(graph()->run(in_order(inputs), options), std::move(blank));
}

void Model::submit(const Inputs& inputs, const RunOptions& options,
                   std::function<void(std::future<Result>)> done) const {
  graph()->submit(in_order(inputs), options,
                  [blank = blank_result(options), done = std::move(done)](Outcome outcome) {
                    std::packaged_task<Result(Outcome, Result)> settle(result_of);
                    settle(std::move(outcome), blank);
                    done(settle.get_future());
                  });
}

std::future<Result> Model::submit(const Inputs& inputs, const RunOptions& options) const {
  const auto settle = std::make_shared<std::packaged_task<Result(std::future<Result>)>>(
      [](std::future<Result> ready) { return ready.get(); });
  auto future = settle->get_future();
  submit(inputs, options, [settle](std::future<Result> ready) { (*settle)(std::move(ready)); });
  return future;
}

Inputs Model::with_random_inputs(Inputs given, uint64_t seed) const {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, tensor] : given) shapes[name] = tensor.shape();
  shapes = agreeing_shapes(info_->inputs, std::move(shapes));
  for (const TensorInfo& input : *inputs_) {
    if (given.contains(input.name) || defaults_->contains(input.name) || is_optional(input.dtype)) continue;
    check(!is_container(input.dtype), "input '{}' is a {}, so it cannot be random", input.name, input.dtype);
    check(shapes.contains(input.name),
          "the model does not say what shape input '{}' has, so give the input or its shape", input.name);
    given[input.name] = random_tensor(input.dtype, shapes[input.name], RandomStream(seed).fork(input.name));
  }
  return given;
}

Tensor Model::variable(const std::string& name) const { return graph()->variable(name); }

void Model::start_dump(const DumpOptions& options) const {
  graph()->change_dump([&](DumpOptions& current) { current = options; }, version());
}

void Model::stop_dump() const { start_dump({.is_enabled = false}); }

void Model::mark_for_dump(const Texts& nodes) const {
  const auto mark = [&](DumpOptions& current) {
    if (current.nodes != DumpNodes::marked)
      current.warn("the model has no dump of marked nodes, so a mark does nothing");
    current.marked.insert(nodes.begin(), nodes.end());
  };
  graph()->change_dump(mark, version());
}

void Model::flush() const {
  if (const auto held = holder_->get()) held->flush_dump();
}

Explanation Model::explain() const { return explain_plan(graph()->plan()); }

std::string Model::explain_node(const std::string& name) const {
  return actorflow::explain_node(graph()->plan(), name);
}

std::string Model::dot() const { return plan_picture(graph()->plan()); }

}  // namespace actorflow
