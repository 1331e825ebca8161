#include "api/tuner.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.hpp"
#include "python/bindings.hpp"
#include "python/sources.hpp"

namespace actorflow::python {
namespace {

namespace fs = std::filesystem;
using namespace nb::literals;
using BoundTuner = SlowToDestroy<Tuner>;

// Returns the model, and its report as JSON and as a table.
nb::tuple tune_and_save(const Tuner& tuner, const auto& samples, const InputFiles& files, double tolerance,
                        const std::optional<fs::path>& output, bool is_verbose) {
  if (output) tuner.check_output(*output, files);
  const TunedModel tuned =
      interruptibly([&](const auto& stop) { return tuner.tune(samples, {tolerance, is_verbose, stop}); });
  if (output) unlocked([&] { tuned.save(*output); });
  return nb::make_tuple(bytes_of(unlocked([&] { return tuned.onnx(); })), bytes_of(tuned.report().json()),
                        bytes_of(tuned.report().table()));
}

// `samples` is a path, a mapping of arrays, or a list of mappings.
nb::tuple tune(const BoundTuner& self, nb::handle samples, double tolerance,
               const std::optional<fs::path>& output, bool is_verbose) {
  Lenders lenders;
  if (nb::list runs; nb::try_cast(samples, runs)) {
    std::vector<Inputs> inputs;
    for (nb::handle run : runs) inputs.push_back(borrow_inputs(run, lenders));
    return tune_and_save(*self, inputs, {}, tolerance, output, is_verbose);
  }
  fs::path path;
  const Dataset data = nb::try_cast(samples, path)
                           ? unlocked([&] { return Dataset::read({path.string()}, self->input_names()); })
                           : Dataset(borrow_inputs(samples, lenders));
  return tune_and_save(*self, data, data.files(), tolerance, output, is_verbose);
}

}  // namespace

void bind_tuner(nb::module_& module) {
  nb::class_<BoundTuner>(module, "Tuner")
      .def("__init__", construct_from_source<BoundTuner, Tuner>)
      .def_prop_ro("input_names", [](const BoundTuner& self) { return self->input_names(); })
      .def("tune", tune, "samples"_a, "tolerance"_a, "output"_a.none(), "is_verbose"_a);
}

}  // namespace actorflow::python
