// A run's outputs on the GPU, which other libraries take through DLPack.
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include "engine/tensor/gpu.hpp"
#include "python/arrays.hpp"
#include "python/bindings.hpp"

namespace actorflow::python {
namespace {

struct DeviceArray {
  Tensor tensor;
};

// The run has ended, so there is nothing for the consumer's stream to wait for.
nb::object to_capsule(const DeviceArray& self, const nb::kwargs& wishes) {
  const Tensor tensor = nb::bool_(wishes.get("copy", nb::none())) ? self.tensor.clone() : self.tensor;
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  return nb::cast(nb::ndarray<>(tensor.bytes(), shape.size(), shape.data(), owner, nullptr,
                                to_dlpack_dtype(tensor.dtype()), nb::device::cuda::value, gpu().ordinal()));
}

}  // namespace

nb::object to_device_array(const Tensor& tensor) { return nb::cast(DeviceArray{tensor}); }

void bind_device_arrays(nb::module_& module) {
  nb::class_<DeviceArray>(module, "DeviceArray",
                          "A tensor on the GPU. `torch.from_dlpack` shares its memory.")
      .def_prop_ro("shape", [](const DeviceArray& self) { return nb::tuple(nb::cast(self.tensor.shape())); })
      .def_prop_ro("dtype", [](const DeviceArray& self) { return to_numpy_dtype(self.tensor.dtype()); })
      .def(
          "numpy", [](const DeviceArray& self) { return to_array(on_host(self.tensor)); },
          "A copy on the host.")
      .def("__dlpack__", to_capsule)
      .def("__dlpack_device__",
           [](const DeviceArray&) { return nb::make_tuple(int{nb::device::cuda::value}, gpu().ordinal()); });
}

}  // namespace actorflow::python
