#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "cli/command_line.hpp"
#include "python/arrays.hpp"
#include "python/bindings.hpp"

namespace actorflow::python {
namespace {

// A message may quote a name from a damaged file, which need not be UTF-8.
void raise_as(const char* name, const Error& error) {
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
      error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "backslashreplace"));
  const nb::object type = nb::module_::import_("actorflow.errors").attr(name);
  PyErr_SetObject(type.ptr(), message.ptr());
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Unsupported& error) {
    raise_as("Unsupported", error);
  } catch (const Cancelled& error) {
    raise_as("Cancelled", error);
  } catch (const Busy& error) {
    raise_as("Busy", error);
  } catch (const Error& error) {
    raise_as("Error", error);
  }
}

int run_command_line(const std::vector<nb::bytes>& arguments) {
  std::vector<std::string> texts;
  texts.reserve(arguments.size());
  for (const nb::bytes& argument : arguments) texts.emplace_back(argument.c_str(), argument.size());
  const WithoutGil unlocked;
  return cli::run_command_line(std::move(texts));
}

}  // namespace
}  // namespace actorflow::python

NB_MODULE(_native, module) {  // NOLINT(*-unnecessary-value-param): the macro's own signature.
  using namespace actorflow::python;
  nb::set_leak_warnings(false);  // What a daemon thread holds at exit is never freed, and is no fault.
  nb::register_exception_translator(translate);
  import_numpy();
  watch_interpreter();
  bind_files(module);
  bind_graph_builder(module);
  bind_engine(module);
  bind_device_arrays(module);
  bind_model_files(module);
  bind_model(module);
  bind_dumps(module);
  bind_trainer(module);
  bind_simulator(module);
  bind_traces(module);
  bind_tuner(module);
  module.def("version", actorflow::version);
  module.def("run_command_line", run_command_line);
}
