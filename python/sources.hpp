#pragma once

#include <nanobind/stl/filesystem.h>

#include "api/trainer_options.hpp"
#include "python/bindings.hpp"

namespace actorflow::python {

/// Makes a trainer, a simulator or a tuner from a built graph, from bytes or from a path.
template <class Bound, class Made, class... Options>
void construct_from_source(Bound* self, const BoundEngine& engine, nb::handle source,
                           const Options&... options) {
  if (nb::isinstance<GraphBuilder>(source)) {
    const auto& builder = nb::cast<const GraphBuilder&>(source);
    new (self) Bound(unlocked([&] { return Made(*engine, builder, options...); }));
  } else if (nb::bytes bytes; nb::try_cast(source, bytes)) {
    const std::string_view onnx(bytes.c_str(), bytes.size());
    new (self) Bound(unlocked([&] { return Made::from_bytes(*engine, onnx, options...); }));
  } else {
    const auto path = nb::cast<std::filesystem::path>(source);
    new (self) Bound(unlocked([&] { return Made(*engine, path, options...); }));
  }
}

}  // namespace actorflow::python
