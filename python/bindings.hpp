// The parts of the native module. The classes that users see are in actorflow/, and build on these.
#pragma once

#include <nanobind/nanobind.h>

#include "api/engine.hpp"
#include "python/interpreter.hpp"

namespace actorflow::python {

using BoundEngine = SlowToDestroy<Engine>;
using BoundModel = SlowToDestroy<Model>;

void bind_dumps(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_files(nb::module_& module);
void bind_graph_builder(nb::module_& module);
void bind_device_arrays(nb::module_& module);
void bind_model(nb::module_& module);
void bind_model_files(nb::module_& module);
void bind_simulator(nb::module_& module);
void bind_trainer(nb::module_& module);
void bind_trainer_options(nb::module_& module);
void bind_traces(nb::module_& module);
void bind_tuner(nb::module_& module);

inline nb::bytes bytes_of(const std::string& text) { return nb::bytes(text.data(), text.size()); }

}  // namespace actorflow::python
