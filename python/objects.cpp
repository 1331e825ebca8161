#include "python/objects.hpp"

#include "engine/check.hpp"
#include "engine/ops/indices.hpp"
#include "engine/tensor/containers.hpp"
#include "engine/tensor/strings.hpp"

namespace actorflow::python {
namespace {

// Bytes that are not UTF-8 go to Python and come back unchanged.
constexpr const char* undecodable = "surrogateescape";

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::string_view text_of(PyObject* object, Lenders& lenders) {
  if (PyBytes_Check(object)) return {PyBytes_AsString(object), static_cast<size_t>(PyBytes_Size(object))};
  if (!PyUnicode_Check(object)) object = lenders.emplace_back(checked(PyObject_Str(object))).ptr();
  Py_ssize_t size = 0;
  if (const char* text = PyUnicode_AsUTF8AndSize(object, &size)) return {text, static_cast<size_t>(size)};
  PyErr_Clear();
  return text_of(lenders.emplace_back(checked(PyUnicode_AsEncodedString(object, "utf-8", undecodable))).ptr(),
                 lenders);
}

bool is_list_like(nb::handle value) {
  return nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
}

Tensor tensor_of_objects(nb::handle objects, DType dtype) {
  return copy_tensor(nb::module_::import_("numpy").attr("array")(objects, to_numpy_dtype(dtype)));
}

Tensor maps_from_python(nb::handle value, DType dtype) {
  const bool is_one = !is_sequence(dtype);
  nb::list maps;
  // ONNX Runtime also takes one map inside a list or an array.
  if (nb::isinstance<nb::dict>(value) || !nb::isinstance<nb::iterable>(value)) {
    maps.append(value);
  } else {
    maps = nb::list(value);
  }
  check(!is_one || maps.size() == 1, "a {} must be one dict", dtype);
  nb::list keys, values;
  for (size_t index = 0; nb::handle map : maps) {
    check(nb::isinstance<nb::dict>(map), "a map must be a dict, not {}", nb::inst_name(map).c_str());
    if (index++ == 0) keys = nb::borrow<nb::dict>(map).keys();
    check<Unsupported>(map.attr("keys")().equal(maps[0].attr("keys")()),
                       "the maps of a sequence must have the same keys");
    for (nb::handle key : keys) values.append(map[key]);
  }
  for (nb::handle key : keys) {
    check(key_dtype(dtype) == DType::string ? nb::isinstance<nb::str>(key) : PyIndex_Check(key.ptr()) != 0,
          "a {} cannot have the key {}", dtype, nb::repr(key).c_str());
  }
  const Tensor given_keys = tensor_of_objects(keys, key_dtype(dtype));
  const Tensor given_values = tensor_of_objects(values, item_dtype(is_one ? dtype : item_dtype(dtype)));
  check(given_values.rank() == 1, "a map's values must be numbers or strings");
  const auto rows = static_cast<int64_t>(maps.size());
  const std::vector<int64_t> order = key_order(given_keys);
  const Tensor sorted_keys = take(given_keys, 0, order);
  const Tensor sorted_values = is_one ? take(given_values, 0, order)
                                      : take(given_values.reshaped({rows, given_keys.count()}), 1, order);
  own_strings(sorted_keys);
  own_strings(sorted_values);
  return make_maps(sorted_keys, sorted_values);
}

std::vector<nb::object> keys_to_python(const Tensor& keys) {
  std::vector<nb::object> objects;
  objects.reserve(keys.count());
  for (int64_t index = 0; index < keys.count(); ++index) {
    objects.push_back(keys.dtype() == DType::string ? to_python_string(keys.data<String>()[index])
                                                    : nb::int_(keys.data<int64_t>()[index]));
  }
  return objects;
}

nb::object maps_to_python(const Tensor& maps) {
  const std::vector<nb::object> keys = keys_to_python(keys_of(maps));
  const Tensor& values = values_of(maps);
  // Classifiers give floats, for which going through NumPy would take as long as the model.
  const float* floats = values.dtype() == DType::float32 ? values.data<float>() : nullptr;
  const nb::object others =
      floats != nullptr ? nb::none() : to_array(values.reshaped({values.count()})).attr("tolist")();
  size_t next = 0;
  const auto next_map = [&] {
    nb::dict map;
    for (const nb::object& key : keys) {
      const nb::object value =
          floats != nullptr ? nb::object(nb::float_(floats[next])) : nb::object(others[next]);
      if (PyDict_SetItem(map.ptr(), key.ptr(), value.ptr()) < 0) throw nb::python_error();
      ++next;
    }
    return map;
  };
  if (values.rank() == 1) return next_map();
  nb::list list;
  for (int64_t row = 0; row < values.shape()[0]; ++row) list.append(next_map());
  return list;
}

}  // namespace

Tensor strings_from_objects(PyObject* const* objects, Shape shape) {
  // A `str()` may run any code, which may change the array that the objects are in.
  Lenders lenders;
  std::vector<std::string_view> texts(count_of(shape));
  for (size_t index = 0; index < texts.size(); ++index)
    lenders.push_back(nb::borrow(objects[index] != nullptr ? objects[index] : Py_None));
  for (size_t index = 0; index < texts.size(); ++index) texts[index] = text_of(lenders[index].ptr(), lenders);
  return make_strings(std::move(shape), texts);
}

nb::object to_python_string(String element) {
  const std::string_view text = view_of(element);
  return checked(PyUnicode_DecodeUTF8(text.empty() ? "" : text.data(), std::ssize(text), undecodable));
}

Tensor container_from_python(nb::handle value, DType dtype) {
  if (holds_maps(dtype)) return maps_from_python(value, dtype);
  const DType item = item_dtype(dtype);
  if (is_optional(dtype)) {
    if (value.is_none()) return make_optional(item);
    return make_optional(item, is_container(item) ? container_from_python(value, item) : copy_tensor(value));
  }
  check(is_list_like(value), "a {} must be a list of arrays, not {}", dtype, nb::inst_name(value).c_str());
  std::vector<Tensor> items;
  for (nb::handle array : value) items.push_back(copy_tensor(array));
  return make_sequence(item, std::move(items));
}

nb::object container_to_python(const Tensor& container) {
  if (holds_maps(container.dtype())) return maps_to_python(container);
  const auto items = items_of(container);
  if (is_optional(container.dtype())) return items.empty() ? nb::none() : to_array(items[0]);
  nb::list list;
  for (const Tensor& item : items) list.append(to_array(item));
  return list;
}

}  // namespace actorflow::python
