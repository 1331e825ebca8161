#include "api/simulator.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "engine/cluster/collective_cost.hpp"
#include "python/bindings.hpp"
#include "python/sources.hpp"

namespace actorflow::python {
namespace {

using namespace nb::literals;
using BoundSimulator = SlowToDestroy<Simulator>;
using JsonAndText = std::pair<std::string, std::string>;

JsonAndText texts_of(const Prediction& prediction) { return {to_json(prediction), format_as(prediction)}; }

JsonAndText predict_step(const BoundSimulator& self, const Cluster& cluster, int64_t batch,
                         std::map<int, double> stragglers, const std::optional<std::filesystem::path>& trace,
                         bool uses_fp8) {
  return texts_of(self->predict(cluster, {batch}, {std::move(stragglers), trace.value_or(""), uses_fp8}));
}

std::vector<JsonAndText> search(const BoundSimulator& self, const Cluster& cluster, int64_t batch,
                                size_t count, bool uses_fp8) {
  std::vector<JsonAndText> found;
  for (const Prediction& prediction : self->search(cluster, {batch}, count, {.uses_fp8 = uses_fp8}))
    found.push_back(texts_of(prediction));
  return found;
}

double collective_us(const Cluster& cluster, std::string_view name, double bytes, int ranks,
                     int devices_per_host) {
  return collective_cost(cluster, collective_named(name), bytes,
                         Hosts(cluster, ranks, devices_per_host).spread())
      .total_us();
}

}  // namespace

void bind_simulator(nb::module_& module) {
  nb::class_<Cluster>(module, "Cluster")
      .def_static("read", read_cluster)
      .def_static("parse", parse_cluster)
      .def_static("measure", measure_machine, Unlocked())
      .def("read_stack",
           [](Cluster& self, const std::filesystem::path& path) { self.stack = read_stack(path); })
      .def("parse_stack", [](Cluster& self, std::string_view json) { self.stack = parse_stack(json); })
      .def("json", [](const Cluster& self) { return format_as(self); })
      .def("collective_us", collective_us);
  nb::class_<BoundSimulator>(module, "Simulator")
      .def("__init__", construct_from_source<BoundSimulator, Simulator, TrainerOptions, int64_t>)
      .def("_predict", predict_step, "cluster"_a, "batch"_a, "stragglers"_a, "trace"_a.none(), "fp8"_a,
           Unlocked())
      .def("_search", search, Unlocked());
}

}  // namespace actorflow::python
