#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "engine/options/model_option_table.hpp"
#include "python/bindings.hpp"
#include "python/option_keywords.hpp"

namespace actorflow::python {
namespace {

namespace fs = std::filesystem;
using namespace nb::literals;

void bind_options(nb::module_& module) {
  nb::class_<ModelOptions> type(module, "ModelOptions");
  type.def(nb::init<>());
  bind_keywords(type, [](ModelOptions& options, const auto& row) { for_each_model_option(options, row); });
}

}  // namespace

void bind_engine(nb::module_& module) {
  bind_options(module);
  nb::class_<BoundEngine>(module, "Engine")
      .def(
          "__init__",
          [](BoundEngine* self, int threads, const std::optional<fs::path>& trace,
             std::optional<uint64_t> shuffle_seed, const std::string& trace_steps, int64_t memory_limit) {
            new (self) BoundEngine(Engine({.threads = threads,
                                           .trace = trace.value_or(""),
                                           .shuffle_seed = shuffle_seed,
                                           .trace_steps = trace_steps,
                                           .memory_limit = memory_limit}));
          },
          "threads"_a, "trace"_a.none(), "shuffle_seed"_a.none(), "trace_steps"_a, "memory_limit"_a,
          Unlocked())
      .def(
          "_stats", [](const BoundEngine& self) { return self->stats().json(); }, Unlocked())
      .def_prop_ro("threads", [](const BoundEngine& self) { return self->threads(); })
      .def(
          "start_trace",
          [](const BoundEngine& self, const fs::path& path, const std::string& steps) {
            self->start_trace(path, steps);
          },
          "path"_a, "steps"_a = "all", Unlocked(),
          "Records the messages of some global steps, such as '0|5-8', in a file.")
      .def(
          "stop_trace", [](const BoundEngine& self) { self->stop_trace(); }, Unlocked())
      .def(
          "flush", [](const BoundEngine& self) { self->flush(); }, Unlocked(),
          "Returns once what finished runs have recorded is in its files.");
}

}  // namespace actorflow::python
