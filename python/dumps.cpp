#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "engine/dump/config.hpp"
#include "engine/dump/diff.hpp"
#include "engine/files/inputs.hpp"
#include "engine/files/output.hpp"
#include "python/bindings.hpp"

namespace actorflow::python {
namespace {

namespace fs = std::filesystem;
using namespace nb::literals;

struct Diff {
  Diff(const fs::path& a, const fs::path& b, std::optional<double> tolerance,
       std::optional<uint64_t> iteration, const std::string& model)
      : report(inputs.guard([&] { return diff(a, b, {tolerance, iteration, model}); })) {}

  InputFiles inputs;
  DiffReport report;
};

}  // namespace

void bind_dumps(nb::module_& module) {
  nb::class_<DumpOptions>(module, "DumpConfig")
      .def_static("parse",
                  [](const std::string& text, const fs::path& path) { return parse_dump_config(text, path); })
      .def_static("read", [](const fs::path& file) { return read_dump_config(file); })
      .def_static("disabled", [] { return DumpOptions{.is_enabled = false}; })
      .def("apply_to", [](const DumpOptions& self, ModelOptions& options) {
        options.dump = std::make_shared<const DumpOptions>(self);
      });
  module.def(
      "start_dump", [](const BoundModel& model, const DumpOptions& options) { model->start_dump(options); },
      Unlocked());
  module.def("stop_dump", [](const BoundModel& model) { model->stop_dump(); }, Unlocked());
  module.def(
      "mark_for_dump",
      [](const BoundModel& model, const std::vector<std::string>& nodes) { model->mark_for_dump(nodes); },
      Unlocked());
  module.def("flush", [](const BoundModel& model) { model->flush(); }, Unlocked());
  nb::class_<Diff>(module, "Diff")
      .def(nb::init<fs::path, fs::path, std::optional<double>, std::optional<uint64_t>, std::string>(), "a"_a,
           "b"_a, "tolerance"_a.none(), "iteration"_a.none(), "model"_a, Unlocked())
      .def("json", [](const Diff& self) { return diff_json(self.report); })
      .def("text",
           [](const Diff& self) {
             const std::string text = diff_text(self.report);  // Names need not be UTF-8.
             return nb::bytes(text.data(), text.size());
           })
      .def(
          "write_html",
          [](const Diff& self, const fs::path& path, const std::string& title) {
            self.inputs.protect_from(path);
            write_whole_file(path, diff_html(self.report, title));
          },
          Unlocked());
}

}  // namespace actorflow::python
