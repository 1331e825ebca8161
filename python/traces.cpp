#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "api/profiler.hpp"
#include "engine/trace/merge.hpp"
#include "python/bindings.hpp"

namespace actorflow::python {
namespace {

namespace fs = std::filesystem;
using namespace nb::literals;

// Names need not be UTF-8.
nb::tuple trace_parts(const fs::path& path) {
  const Trace trace = unlocked([&] { return read_trace(path); });
  nb::list actors;
  for (const auto& [id, actor] : trace.actors) {
    actors.append(nb::make_tuple(id, static_cast<int>(actor.role), actor.graph, actor.lane,
                                 bytes_of(actor.name), bytes_of(actor.op), actor.rank));
  }
  nb::dict labels;
  for (const auto& [id, text] : trace.labels) labels[nb::int_(id)] = bytes_of(text);
  const nb::bytes messages(trace.messages.data(), trace.messages.size() * sizeof(MessageRecord));
  return nb::make_tuple(actors, labels, messages, trace.is_truncated);
}

nb::bytes what_if(const Profiler& profiler, const std::vector<std::string>& changes) {
  return bytes_of(unlocked([&] { return to_json(Profile{.what_if = {profiler.what_if(changes)}}); }));
}

std::pair<nb::bytes, nb::bytes> comparison(const Profiler& before, const Profiler& after, size_t top) {
  const Comparison result = compare(before.profile(), after.profile());
  return {bytes_of(to_json(result)), bytes_of(to_text(result, top))};
}

}  // namespace

void bind_traces(nb::module_& module) {
  module.def("read_trace", trace_parts);
  nb::class_<Profiler>(module, "Profiler")
      .def(
          "__init__",
          [](Profiler* self, const std::vector<fs::path>& paths, std::optional<uint64_t> step) {
            new (self) Profiler(read_traces(paths), step);
          },
          "paths"_a, "step"_a.none(), Unlocked())
      .def("json",
           [](const Profiler& self) { return bytes_of(unlocked([&] { return to_json(self.profile()); })); })
      .def("text", [](const Profiler& self, size_t top) { return bytes_of(to_text(self.profile(), top)); })
      .def("what_if", what_if)
      .def("compare", comparison)
      .def("write_chrome", &Profiler::write_chrome, Unlocked())
      .def(
          "write_html",
          [](const Profiler& self, const fs::path& path, const std::string& title) {
            self.write_html(path, title);
          },
          Unlocked());
}

}  // namespace actorflow::python
