#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <pthread.h>

#include <cmath>
#include <condition_variable>
#include <deque>

#include "api/benchmark.hpp"
#include "api/stateful_model.hpp"
#include "engine/check.hpp"
#include "python/arrays.hpp"
#include "python/bindings.hpp"
#include "python/cancellation.hpp"

namespace actorflow::python {
namespace {

using namespace nb::literals;
using BoundState = SlowToDestroy<StatefulModel>;
using Seconds = std::optional<double>;
using Names = std::optional<Texts>;

// Looked up once, and never freed.
nb::handle result_type, graph_id_name, global_step_name;

nb::object to_result(const Result& result) {
  nb::object arrays = result_type();
  for (size_t port = 0; const Tensor& output : result.outputs)
    nb::borrow<nb::dict>(arrays)[nb::cast((*result.infos)[port++].name)] = to_array(output);
  nb::setattr(arrays, graph_id_name, nb::int_(result.graph_id));
  nb::setattr(arrays, global_step_name, nb::int_(result.global_step));
  return arrays;
}

// A deadline is a reading of `time.monotonic`, which is the steady clock.
RunOptions run_options(Names outputs, Seconds timeout, Seconds deadline, bool wait, int priority) {
  using Clock = std::chrono::steady_clock;
  const auto duration = [](double seconds) {
    constexpr double forever = 3e9;
    check(!std::isnan(seconds), "a timeout or a deadline cannot be NaN");
    return Clock::duration(std::llround(std::clamp(seconds, -forever, forever) * Clock::period::den));
  };
  RunOptions options{.waits_when_full = wait, .outputs = std::move(outputs), .priority = priority};
  if (timeout) options.deadline = Clock::now() + duration(*timeout);
  if (deadline)
    options.deadline =
        std::min(options.deadline.value_or(Clock::time_point::max()), Clock::time_point(duration(*deadline)));
  return options;
}

template <class Bound>
nb::object run(const Bound& model, nb::handle arrays, Names outputs, Seconds timeout, Seconds deadline,
               bool wait, SharedCancellation* shared, int priority) {
  RunOptions options = run_options(std::move(outputs), timeout, deadline, wait, priority);
  Lenders lenders;
  const Inputs inputs = borrow_inputs(arrays, lenders, model->inputs());
  return to_result(interruptibly([&](const auto& cancellation) {
    if (shared != nullptr) shared->lead(cancellation);
    options.cancellation = cancellation;
    return model->run(inputs, options);
  }));
}

// A run that has ended, and the number that its future is filed under.
struct Completion {
  uint64_t ticket = 0;
  std::shared_future<Result> result;
};

// Runs end on the engine's threads, which never take the GIL. A Python thread collects them from here.
class Completions {
 public:
  static Completions& instance() {
    // It is never freed, since runs may end while statics are destroyed. The child of a fork starts afresh.
    static auto* completions = new Completions;
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, [] { completions = new Completions; });
    return *completions;
  }

  void put(Completion completion) {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(completion));
    has_one_.notify_one();
  }

  Completion take() {
    std::unique_lock lock(mutex_);
    has_one_.wait(lock, [&] { return !queue_.empty(); });
    Completion first = std::move(queue_.front());
    queue_.pop_front();
    return first;
  }

 private:
  std::mutex mutex_;
  std::condition_variable has_one_;
  std::deque<Completion> queue_;
};

// Returns a function that cancels the run.
nb::object start(const BoundModel& model, uint64_t ticket, nb::handle arrays, Names outputs, Seconds timeout,
                 Seconds deadline, bool wait, SharedCancellation* shared, int priority) {
  RunOptions options = run_options(std::move(outputs), timeout, deadline, wait, priority);
  const Inputs inputs = copy_inputs(arrays, model->inputs());
  interruptibly([&](const auto& cancellation) {
    if (shared != nullptr) shared->lead(cancellation);
    options.cancellation = cancellation;
    model->submit(inputs, options, [ticket](std::future<Result> result) {
      Completions::instance().put({ticket, std::move(result)});
    });
  });
  return nb::cpp_function([cancellation = options.cancellation] { cancellation->cancel(); });
}

nb::list describe(const std::vector<TensorInfo>& infos) {
  nb::list list;
  for (const TensorInfo& info : infos)
    list.append(nb::make_tuple(info.name, to_numpy_dtype(info.dtype), info.shape));
  return list;
}

nb::dict to_arrays(const Inputs& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[nb::cast(name)] = to_array(tensor);
  return arrays;
}

nb::dict random_inputs(const BoundModel& model, nb::handle given, uint64_t seed) {
  return to_arrays(model->with_random_inputs(copy_inputs(given, model->inputs()), seed));
}

nb::tuple measure(const std::vector<std::pair<const BoundModel*, nb::object>>& given, int clients,
                  double seconds) {
  Lenders lenders;
  std::vector<Workload> workloads;
  workloads.reserve(given.size());
  for (const auto& [model, arrays] : given) {
    check(model != nullptr, "a workload needs a model");
    workloads.push_back(
        {**model, (*model)->with_random_inputs(borrow_inputs(arrays, lenders, (*model)->inputs()))});
  }
  BenchmarkResult result = interruptibly(
      [&](const auto& cancellation) { return benchmark(workloads, {clients, seconds, cancellation}); });
  result.each.insert(result.each.begin(), result.overall);
  nb::list latencies;
  for (const Latency& latency : result.each)
    latencies.append(nb::make_tuple(latency.runs, latency.p50_ms, latency.p99_ms));
  return nb::make_tuple(result.runs_per_second, latencies);
}

void load(BoundModel* self, const BoundEngine& engine, nb::handle source, ModelOptions options,
          const Overrides& overrides) {
  std::function<Model()> planned;
  if (nb::isinstance<GraphBuilder>(source)) {
    planned = [&, &builder = nb::cast<const GraphBuilder&>(source)] {
      return engine->load(builder, options);
    };
  } else if (nb::bytes bytes; nb::try_cast(source, bytes)) {
    planned = [&, onnx = std::string_view(bytes.c_str(), bytes.size())] {
      return engine->load_bytes(onnx, options, overrides);
    };
  } else {
    planned = [&, path = nb::cast<std::filesystem::path>(source)] {
      return engine->load(path, options, overrides);
    };
  }
  new (self) BoundModel(interruptibly([&](const auto& cancellation) {
    options.cancellation = cancellation;
    return planned();
  }));
}

// What a model and a stateful one have in common.
template <class Bound>
nb::class_<Bound> runnable_class(nb::module_& module, const char* name) {
  return nb::class_<Bound>(module, name)
      .def("run", run<Bound>, "inputs"_a, "outputs"_a = nb::none(), nb::kw_only(), "timeout"_a = nb::none(),
           "deadline"_a = nb::none(), "wait"_a = true, "cancellation"_a = nb::none(), "priority"_a = 0,
           "Runs the model on arrays by name, and returns its outputs by name. The arrays are read in place.")
      .def("_inputs", [](const Bound& self) { return describe(self->inputs()); })
      .def("_outputs", [](const Bound& self) { return describe(self->outputs()); });
}

// Each of its methods may wait for a run on another thread.
void bind_stateful_model(nb::module_& module) {
  runnable_class<BoundState>(module, "StatefulModel")
      .def("__init__",
           [](BoundState* self, const BoundModel& model, std::map<std::string, std::string> carried) {
             new (self) BoundState(model->stateful(std::move(carried)));
           })
      .def("__init__",
           [](BoundState* self, const BoundState& other) {
             new (self) BoundState(unlocked([&] { return other->copy(); }));
           })
      .def(
          "reset",
          [](const BoundState& self, nb::handle initial) {
            Lenders lenders;
            const Inputs tensors = borrow_inputs(initial, lenders);
            unlocked([&] { self->reset(tensors); });
          },
          "initial"_a = nb::dict(),
          "Starts again, from copies of these arrays for the carried inputs that they name.")
      .def(
          "carried",
          [](const BoundState& self) { return to_arrays(unlocked([&] { return self->carried(); })); },
          "Copies of the carried tensors, by the names of their inputs, as `reset` takes them.")
      .def_prop_ro(
          "length", [](const BoundState& self) { return unlocked([&] { return self->length(); }); },
          "The tokens in the cache.")
      .def(
          "truncate", [](const BoundState& self, int64_t length) { self->truncate(length); }, "length"_a,
          Unlocked(), "Keeps the first `length` tokens of the cache.");
}

}  // namespace

void bind_model(nb::module_& module) {
  result_type = nb::object(nb::module_::import_("actorflow.records").attr("Result")).release();
  graph_id_name = PyUnicode_InternFromString("graph_id");
  global_step_name = PyUnicode_InternFromString("global_step");

  nb::class_<SharedCancellation>(module, "Cancellation",
                                 "Stops the runs that are given it, before their next node.")
      .def(nb::init<>())
      .def("cancel", &SharedCancellation::cancel)
      .def_prop_ro("is_cancelled", &SharedCancellation::is_cancelled);

  runnable_class<BoundModel>(module, "Model")
      .def("__init__", load)
      .def("_start", start, "ticket"_a, "inputs"_a, "outputs"_a.none(), "timeout"_a.none(),
           "deadline"_a.none(), "wait"_a, "cancellation"_a.none(), "priority"_a)
      .def(
          "close",
          [](const BoundModel& self) {
            interruptibly([&](const auto& cancellation) { self->close({cancellation}); });
          },
          "Refuses further runs, waits for those in flight, and frees the model's memory.")
      .def_prop_ro("graph_id", [](const BoundModel& self) { return self->graph_id(); })
      .def("with_random_inputs", random_inputs, "given"_a = nb::dict(), "seed"_a = 0,
           "Adds a seeded random array for each input that is not given. Integers are 0 or 1.")
      .def(
          "variable",
          [](const BoundModel& self, const std::string& name) { return to_array(self->variable(name)); },
          "name"_a, "A copy of a variable's value after the last run that finished.")
      .def(
          "_explain",
          [](const BoundModel& self) {
            const Explanation explanation = self->explain();
            return std::pair(explanation.json(), explanation.table());
          },
          Unlocked())
      .def(
          "explain_node",
          [](const BoundModel& self, const std::string& name) { return self->explain_node(name); }, "name"_a,
          Unlocked(), "What a node offered, what its neighbours answered, and why the rest lost.")
      .def(
          "dot", [](const BoundModel& self) { return self->dot(); }, Unlocked(),
          "The plan as a picture, in Graphviz's language.");

  bind_stateful_model(module);

  nb::class_<Completion>(module, "Completion")
      .def_ro("ticket", &Completion::ticket)
      .def("result", [](const Completion& self) {
        check(self.result.valid(), "this completion has no run");
        return to_result(self.result.get());
      });
  module.def("next_completion", [] { return Completions::instance().take(); }, Unlocked());
  module.def("post_empty_completion", [] { Completions::instance().put({}); });
  module.def("benchmark", measure);
}

}  // namespace actorflow::python
