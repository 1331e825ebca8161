// What a model's file says, and changes to its initializers.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.hpp"
#include "python/bindings.hpp"

namespace actorflow::python {
namespace {

// The table goes as bytes, since a file's names need not be UTF-8.
nb::tuple json_and_table(const ModelInfo& info) {
  const std::string table = info.table();
  return nb::make_tuple(info.json(), nb::bytes(table.data(), table.size()));
}

nb::tuple inspect_source(nb::handle source) {
  if (nb::bytes bytes; nb::try_cast(source, bytes)) {
    const std::string_view onnx(bytes.c_str(), bytes.size());
    return json_and_table(unlocked([&] { return inspect_bytes(onnx); }));
  }
  const auto path = nb::cast<std::filesystem::path>(source);
  return json_and_table(unlocked([&] { return inspect(path); }));
}

}  // namespace

void bind_model_files(nb::module_& module) {
  nb::class_<Overrides>(module, "Overrides")
      .def("__init__", [](Overrides* self, nb::handle initializers, const Texts& overridable) {
        new (self) Overrides{copy_inputs(initializers), {overridable.begin(), overridable.end()}};
      });
  module.def("inspect", inspect_source);
  module.def("model_info", [](const BoundModel& model) { return json_and_table(model->info()); });
}

}  // namespace actorflow::python
