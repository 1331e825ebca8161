#include "api/trainer.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.hpp"
#include "python/bindings.hpp"
#include "python/sources.hpp"

namespace actorflow::python {
namespace {

namespace fs = std::filesystem;
using namespace nb::literals;

// A trainer's calls take turns, and the one in progress may want the GIL, so none is made while holding that.
struct BoundTrainer : SlowToDestroy<std::shared_ptr<Trainer>> {
  explicit BoundTrainer(Trainer trainer) : SlowToDestroy(std::make_shared<Trainer>(std::move(trainer))) {}
  Trainer& get() const { return ***this; }
};

template <auto Method, class... Arguments>
auto forward(const BoundTrainer& self, Arguments... arguments) {
  return unlocked([&] { return (self.get().*Method)(arguments...); });
}

// A dataset, and the arrays that it reads in place.
struct BoundDataset {
  Lenders lenders;
  std::optional<Dataset> data;
};

nb::dict to_arrays(const NamedTensors& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[nb::cast(name)] = to_array(tensor);
  return arrays;
}

nb::tuple to_tuple(const StepReport& report) {
  return nb::make_tuple(report.step, report.loss, report.learning_rate, report.gradient_norm,
                        report.loss_scale, report.is_skipped, report.virtual_ms);
}

nb::tuple to_tuple(const Evaluation& found) {
  return nb::make_tuple(found.loss, found.accuracy, found.samples);
}

// Python's part in a loop that runs without the GIL. Ctrl-C is held back until the loop has ended in order.
class Callbacks {
 public:
  std::shared_ptr<Cancellation> stop() const { return interruption_.cancellation; }

  template <class Action>
  bool call(const Action& action) {
    const nb::gil_scoped_acquire locked;
    try {
      action();
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      return true;
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_KeyboardInterrupt)) throw;
      interrupt_ = std::current_exception();
      stop()->cancel();
      return false;
    }
  }

  /// `open` returns an iterator over lists of parts.
  template <class Open>
  BatchStream stream(const Open& open) {
    if (!call([&] { iterator_ = open(); })) throw Cancelled("the data was interrupted");
    return [this] {
      std::optional<std::vector<Batch>> parts;
      if (!call([&] { parts = next_parts(); })) throw Cancelled("the data was interrupted");
      return parts;
    };
  }

  template <class Loop>
  auto run(const Loop& loop) {
    std::optional<decltype(loop())> result;
    try {
      result = unlocked(loop);
    } catch (const Cancelled&) {
      if (!interrupt_) throw;
    }
    if (interrupt_) std::rethrow_exception(interrupt_);
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    return *std::move(result);
  }

 private:
  std::optional<std::vector<Batch>> next_parts() const {
    const nb::object given = nb::builtins()["next"](iterator_, nb::none());
    if (given.is_none()) return std::nullopt;
    std::vector<Batch> parts;
    for (nb::handle part : given) parts.push_back(copy_inputs(part));
    return parts;
  }

  Interruption interruption_;
  nb::object iterator_;
  std::exception_ptr interrupt_;
};

nb::tuple step(const BoundTrainer& self, const nb::list& given, std::optional<double> learning_rate) {
  Lenders lenders;
  std::vector<Batch> parts;
  for (nb::handle part : given) parts.push_back(borrow_inputs(part, lenders));
  return to_tuple(unlocked([&] { return self.get().step(parts, learning_rate); }));
}

template <class Fit>
nb::tuple fit(FitOptions options, nb::handle on_step, const Fit& run) {
  Callbacks callbacks;
  options.stop = callbacks.stop();
  if (!on_step.is_none()) {
    options.on_step = [&](const StepReport& report) {
      callbacks.call([&] {
        if (on_step(to_tuple(report)).is(Py_False)) options.stop->cancel();
      });
    };
  }
  const FitResult result = callbacks.run([&] { return run(options, callbacks); });
  nb::list steps;
  for (const StepReport& report : result.steps) steps.append(to_tuple(report));
  nb::dict evaluations;
  for (const auto& [step, evaluation] : result.evaluations)
    evaluations[nb::int_(step)] = to_tuple(evaluation);
  return nb::make_tuple(steps, result.step_ms, result.is_stopped, evaluations);
}

nb::tuple fit_dataset(const BoundTrainer& self, const BoundDataset& dataset, int64_t batch, bool shuffles,
                      bool drops_last, const FitOptions& given, nb::handle on_step) {
  return fit(given, on_step, [&](const FitOptions& options, Callbacks&) {
    return self.get().fit(*dataset.data, {batch, shuffles, drops_last}, options);
  });
}

nb::tuple fit_batches(const BoundTrainer& self, nb::handle open, std::optional<int64_t> length,
                      const FitOptions& given, nb::handle on_step) {
  return fit(given, on_step, [&](const FitOptions& options, Callbacks& callbacks) {
    DataSource source{
        [&](const DataPosition& from) { return callbacks.stream([&] { return open(from.batches); }); }};
    if (length)
      source.batches_left = [&](const DataPosition& at) {
        return std::max<int64_t>(*length - at.batches, 0);
      };
    return self.get().fit(source, options);
  });
}

nb::tuple evaluate_dataset(const BoundTrainer& self, const BoundDataset& dataset, int64_t batch) {
  Callbacks callbacks;
  return to_tuple(callbacks.run([&] { return self.get().evaluate(*dataset.data, batch); }));
}

nb::tuple evaluate_batches(const BoundTrainer& self, nb::handle iterator) {
  Callbacks callbacks;
  return to_tuple(callbacks.run(
      [&] { return self.get().evaluate(callbacks.stream([&] { return nb::borrow(iterator); })); }));
}

void bind_data(nb::module_& module) {
  nb::class_<BoundDataset>(module, "Dataset")
      .def("__init__", [](BoundDataset* self, nb::handle arrays, const Texts& files, const Texts& wanted) {
        Lenders lenders;
        Batch all = borrow_inputs(arrays, lenders);
        InputFiles inputs;
        const auto read = [&] { return Dataset::read(files, wanted).arrays(); };
        if (!files.empty()) all.merge(unlocked([&] { return inputs.guard(read); }));
        Dataset data(std::move(all), std::move(inputs));
        new (self) BoundDataset{std::move(lenders), std::move(data)};
      });
  nb::class_<FitOptions>(module, "FitOptions")
      .def(
          "__init__",
          [](FitOptions* self, std::optional<uint64_t> steps, std::optional<uint64_t> epochs,
             const std::optional<fs::path>& output, uint64_t checkpoint_every, bool overwrite) {
            new (self) FitOptions{.steps = steps,
                                  .epochs = epochs,
                                  .output = output.value_or(""),
                                  .checkpoint_every = checkpoint_every,
                                  .overwrite = overwrite};
          },
          "steps"_a.none(), "epochs"_a.none(), "output"_a.none(), "checkpoint_every"_a, "overwrite"_a)
      .def_rw("keep_checkpoints", &FitOptions::keep_checkpoints)
      .def_rw("csv", &FitOptions::csv)
      .def(
          "evaluate_every",
          [](FitOptions& self, uint64_t steps, const BoundDataset& dataset) {
            self.evaluate_every = steps;
            self.evaluation_data = dataset.data;
          },
          nb::keep_alive<1, 3>());
}

}  // namespace

void bind_trainer(nb::module_& module) {
  bind_trainer_options(module);
  bind_data(module);
  using Rank = std::optional<int>;
  nb::class_<BoundTrainer>(module, "Trainer")
      .def("__init__", construct_from_source<BoundTrainer, Trainer, TrainerOptions>)
      .def_prop_ro("array_names", forward<&Trainer::array_names>)
      .def_prop_ro("trained_names", forward<&Trainer::trained_names>)
      .def_prop_ro("global_step", forward<&Trainer::next_step>)
      .def_prop_ro("epoch", [](const BoundTrainer& self) { return forward<&Trainer::position>(self).epoch; })
      .def_prop_ro("data_rank", forward<&Trainer::data_rank>)
      .def_prop_ro("data_ranks", [](const BoundTrainer& self) { return self.get().layout().data(); })
      .def("_step", step, "parts"_a, "lr"_a = nb::none())
      .def("_fit_dataset", fit_dataset, "data"_a, "batch"_a, "shuffle"_a, "drop_last"_a, "options"_a,
           "on_step"_a.none())
      .def("_fit_batches", fit_batches, "open"_a, "length"_a.none(), "options"_a, "on_step"_a.none())
      .def("_evaluate_dataset", evaluate_dataset)
      .def("_evaluate_batches", evaluate_batches)
      .def(
          "weights", [](const BoundTrainer& self) { return to_arrays(forward<&Trainer::weights>(self)); },
          "Copies of the trained tensors and the running statistics, whole whatever the layout.")
      .def(
          "optimizer_state",
          [](const BoundTrainer& self) { return to_arrays(forward<&Trainer::optimizer_state>(self)); },
          "The optimiser's moments, by names such as `weight::exp_avg`.")
      .def("weights_digest", forward<&Trainer::weights_digest>)
      .def("save", forward<&Trainer::save, const fs::path&, bool>, "folder"_a, nb::kw_only(),
           "overwrite"_a = false,
           "Writes a checkpoint in a folder. It replaces another job's only with `overwrite`.")
      .def("resume", forward<&Trainer::resume, const fs::path&>, "folder"_a,
           "Goes on from a checkpoint of the same model, loss and optimiser, which any layout may have "
           "written.")
      .def("export", forward<&Trainer::export_onnx, const fs::path&, bool>, "path"_a, nb::kw_only(),
           "overwrite"_a = false,
           "Writes the model as ONNX, in inference mode, with the current weights. It replaces a model that "
           "this trainer did not write only with `overwrite`.")
      .def("to_onnx",
           [](const BoundTrainer& self) {
             const std::string bytes = forward<&Trainer::to_onnx>(self);
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def(
          "_explain",
          [](const BoundTrainer& self, int64_t batch, Rank rank) {
            self.get().plan({batch});
            const Explanation explanation = self.get().explain(rank);
            return std::pair(explanation.json(), explanation.table());
          },
          "batch"_a, "rank"_a.none(), Unlocked())
      .def("explain_node", forward<&Trainer::explain_node, const std::string&, Rank>, "name"_a,
           "rank"_a = nb::none())
      .def("dot", forward<&Trainer::dot, Rank>, "rank"_a = nb::none())
      .def("flush", forward<&Trainer::flush>,
           "Returns once what finished steps have recorded is in its files.");
}

}  // namespace actorflow::python
