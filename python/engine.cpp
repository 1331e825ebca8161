#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "python/bindings.hpp"

namespace actorflow::python {
namespace {

namespace fs = std::filesystem;
using namespace nb::literals;

void bind_options(nb::module_& module) {
  nb::class_<ModelOptions>(module, "ModelOptions")
      .def(nb::init<>())
      .def_prop_rw(
          "target", [](const ModelOptions& self) { return format_as(self.target); },
          [](ModelOptions& self, std::string_view name) { self.target = target_named(name); })
      .def_prop_rw(
          "precision", [](const ModelOptions& self) { return format_as(self.precision); },
          [](ModelOptions& self, std::string_view name) { self.precision = precision_named(name); })
      .def_rw("allows_tf32", &ModelOptions::allows_tf32)
      .def_rw("device", &ModelOptions::device)
      .def_rw("fix_precision", &ModelOptions::fix_precision)
      .def_rw("shapes", &ModelOptions::shapes)
      .def_rw("seed", &ModelOptions::seed)
      .def_rw("graph_id", &ModelOptions::graph_id)
      .def_rw("graph_options", &ModelOptions::graph_options)
      .def_rw("lanes", &ModelOptions::lanes)
      .def_rw("max_queued", &ModelOptions::max_queued)
      .def_rw("disabled_passes", &ModelOptions::disabled_passes)
      .def_rw("print_after", &ModelOptions::print_after)
      .def_rw("greedy", &ModelOptions::greedy)
      .def_rw("table_cap", &ModelOptions::table_cap);
}

}  // namespace

void bind_engine(nb::module_& module) {
  bind_options(module);
  nb::class_<BoundEngine>(module, "Engine")
      .def(
          "__init__",
          [](BoundEngine* self, int threads, const std::optional<fs::path>& trace,
             std::optional<uint64_t> shuffle_seed, const std::string& trace_steps) {
            new (self) BoundEngine(Engine({.threads = threads,
                                           .trace = trace.value_or(""),
                                           .shuffle_seed = shuffle_seed,
                                           .trace_steps = trace_steps}));
          },
          "threads"_a, "trace"_a.none(), "shuffle_seed"_a.none(), "trace_steps"_a, Unlocked())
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
