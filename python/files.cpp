#include <nanobind/stl/filesystem.h>

#include "engine/files/contents.hpp"
#include "engine/files/output.hpp"
#include "python/bindings.hpp"

namespace actorflow::python {

namespace fs = std::filesystem;

void bind_files(nb::module_& module) {
  module.def("external_data_file", external_data_file);
  nb::class_<OutputFile>(module, "ModelFile")
      .def(
          "__init__",
          [](OutputFile* self, const fs::path& path) { new (self) OutputFile(path, OutputKind::model); },
          Unlocked())
      .def("write",
           [](OutputFile& self, const nb::bytes& bytes) {
             const std::string_view view(bytes.c_str(), bytes.size());
             const WithoutGil unlocked;
             self.write(view);
           })
      .def("publish", &OutputFile::publish, Unlocked());
}

}  // namespace actorflow::python
