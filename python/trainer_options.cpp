// A trainer's options, which Python sets one by one under the names of its keywords.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "api/trainer_options.hpp"
#include "python/bindings.hpp"

namespace actorflow::python {
namespace {

using namespace nb::literals;

template <class Enum>
void bind_named(nb::class_<TrainOptions>& type, const char* name, Enum TrainOptions::* member,
                Enum (*named)(std::string_view)) {
  type.def_prop_rw(
      name, [=](const TrainOptions& self) { return format_as(self.*member); },
      [=](TrainOptions& self, std::string_view text) { self.*member = named(text); });
}

void bind_training(nb::module_& module) {
  nb::class_<TrainOptions> type(module, "TrainOptions");
  bind_named(type, "loss", &TrainOptions::loss, loss_named);
  bind_named(type, "optimizer", &TrainOptions::optimizer, optimizer_named);
  bind_named(type, "schedule", &TrainOptions::decay, decay_named);
  type.def_rw("ignore_label", &TrainOptions::ignore_label)
      .def_rw("lr", &TrainOptions::learning_rate)
      .def_rw("momentum", &TrainOptions::momentum)
      .def_rw("beta1", &TrainOptions::beta1)
      .def_rw("beta2", &TrainOptions::beta2)
      .def_rw("epsilon", &TrainOptions::epsilon)
      .def_rw("weight_decay", &TrainOptions::weight_decay)
      .def_rw("clip_norm", &TrainOptions::clip_norm)
      .def_rw("warmup_steps", &TrainOptions::warmup_steps)
      .def_rw("total_steps", &TrainOptions::total_steps)
      .def_rw("loss_scale", &TrainOptions::loss_scale)
      .def_rw("loss_scale_patience", &TrainOptions::loss_scale_patience)
      .def_rw("bucket_bytes", &TrainOptions::bucket_bytes)
      .def_rw("timeout", &TrainOptions::timeout_seconds)
      .def_rw("check_replicas", &TrainOptions::checks_replicas)
      .def_rw("layout", &TrainOptions::layout)
      .def(
          "add_fault",
          [](TrainOptions& self, uint8_t kind, int rank, std::optional<uint64_t> step, double seconds) {
            self.faults.push_back({static_cast<Fault::Kind>(kind), rank, step, seconds});
          },
          "kind"_a, "rank"_a, "step"_a.none(), "seconds"_a);
}

}  // namespace

void bind_trainer_options(nb::module_& module) {
  nb::class_<ParallelLayout>(module, "ParallelLayout")
      .def_rw("ranks", &ParallelLayout::ranks)
      .def_rw("tensor", &ParallelLayout::tensor)
      .def_rw("pipeline", &ParallelLayout::pipeline)
      .def_rw("micro_batch", &ParallelLayout::micro_batch)
      .def_rw("shard_optimizer", &ParallelLayout::shard_optimizer)
      .def_rw("recompute", &ParallelLayout::recompute)
      .def_rw("devices_per_host", &ParallelLayout::devices_per_host);
  nb::class_<ModelChoices>(module, "ModelChoices")
      .def_rw("freeze", &ModelChoices::freeze)
      .def_rw("train_only", &ModelChoices::train_only)
      .def_rw("as_is", &ModelChoices::as_is);
  bind_training(module);
  nb::class_<TrainerOptions>(module, "TrainerOptions")
      .def(nb::init<>())
      .def_rw("training", &TrainerOptions::training)
      .def_rw("choices", &TrainerOptions::choices)
      .def_rw("model", &TrainerOptions::model)
      .def_rw("cluster", &TrainerOptions::cluster)
      .def_rw("verbose", &TrainerOptions::is_verbose)
      .def_rw("joins_mpi", &TrainerOptions::joins_mpi)
      .def("set_batch_norm", &TrainerOptions::set_batch_norm);
}

}  // namespace actorflow::python
