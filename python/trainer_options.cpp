// A trainer's options, which Python sets one by one under the names of its keywords.
#include "api/trainer_options.hpp"

#include "python/option_keywords.hpp"

namespace actorflow::python {

void bind_trainer_options(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<TrainerOptions> type(module, "TrainerOptions");
  type.def(nb::init<>())
      .def_rw("model", &TrainerOptions::model)
      .def_rw("cluster", &TrainerOptions::cluster)
      .def_rw("verbose", &TrainerOptions::is_verbose)
      .def_rw("joins_mpi", &TrainerOptions::joins_mpi)
      .def_rw("own_batches", &TrainerOptions::has_own_batches)
      .def_rw("checkpoint_file_bytes", &TrainerOptions::checkpoint_file_bytes)
      .def("set_batch_norm", &TrainerOptions::set_batch_norm)
      .def(
          "add_fault",
          [](TrainerOptions& self, uint8_t kind, int rank, std::optional<uint64_t> step, double seconds) {
            self.training.faults.push_back({static_cast<Fault::Kind>(kind), rank, step, seconds});
          },
          "kind"_a, "rank"_a, "step"_a.none(), "seconds"_a);
  bind_keywords(type, [](TrainerOptions& options, const auto& row) {
    for_each_train_option(options.training, row);
    for_each_model_choice(options.choices, row);
  });
}

}  // namespace actorflow::python
