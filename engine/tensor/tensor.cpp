#include "engine/tensor/tensor.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/tensor/containers.hpp"
#include "engine/tensor/gpu.hpp"
#include "engine/tensor/memory.hpp"
#include "engine/tensor/strings.hpp"

namespace actorflow {
namespace {

std::shared_ptr<void> allocate_objects(const Tensor& tensor) {
  check(tensor.form() == Form{tensor.dtype(), {}}, "{} cannot be stored as {}", tensor, tensor.form());
  if (!is_container(tensor.dtype())) return allocate_strings(tensor.count());
  check(tensor.rank() == 0, "a {} cannot have the shape {}", tensor.dtype(), tensor.shape());
  return std::make_shared<std::vector<Tensor>>();
}

void copy_objects(const Tensor& to, const Tensor& from) {
  check(to.dtype() == from.dtype(), "cannot copy {} into {}", from, to);
  if (is_container(to.dtype())) {
    contents_of(to) = contents_of(from);
  } else {
    std::ranges::copy(from.values<String>(), to.data<String>());
    own_strings(to);
  }
}

}  // namespace

int64_t stored_bytes(const Form& form, const Shape& shape) {
  // Zero sizes count as one here, so that no partial product of an empty shape can overflow later.
  auto bound = static_cast<double>(size_of(form.dtype));
  for (int64_t size : shape) {
    check(size >= 0, "shape {} has a negative size", shape);
    bound *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  check(bound <= max_tensor_bytes, "a {} tensor of shape {} is past the limit of 1 TiB", form.dtype, shape);
  return form.layout.stored_count(shape) * size_of(form.dtype);
}

Tensor::Tensor(const Form& form, Shape shape) : Tensor(form, std::move(shape), nullptr) {
  std::shared_ptr<void> block = holds_objects(form.dtype) ? allocate_objects(*this)
                                : is_on_gpu(form)         ? gpu().allocate(byte_size())
                                                          : allocate(byte_size());
  data_ = static_cast<std::byte*>(block.get());
  owner_ = std::move(block);
}

Tensor::Tensor(const Form& form, Shape shape, void* data, std::shared_ptr<const void> owner)
    : data_(static_cast<std::byte*>(data)),
      stored_count_(stored_bytes(form, shape) / size_of(form.dtype)),
      form_(form),
      shape_(std::move(shape)),
      owner_(std::move(owner)) {
  count_ = count_of(shape_);
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  tensor.fill_with_zeros();
  return tensor;
}

Tensor Tensor::reshaped(Shape shape, const Layout& layout) const {
  Tensor view(Form{.layout = layout, .device = form_.device}.stored_as(form_), std::move(shape), data_,
              owner_);
  check(view.count_ == count_ && view.stored_count_ <= stored_count_, "cannot view {} as {}", *this, view);
  return view;
}

Tensor Tensor::clone() const {
  Tensor copy(form_, shape_);
  copy.copy_from(*this);
  return copy;
}

void Tensor::copy_from(const Tensor& source) const {
  check(source.byte_size() == byte_size(), "cannot copy {} into {}", source, *this);
  if (source.data_ == data_) return;
  if (holds_objects(dtype()) || holds_objects(source.dtype())) return copy_objects(*this, source);
  if (is_on_gpu(*this) || is_on_gpu(source)) return gpu().copy(data_, source.data_, byte_size());
  std::copy_n(source.data_, byte_size(), data_);
}

void Tensor::fill_with_zeros() const {
  if (is_container(dtype())) return contents_of(*this).clear();
  if (is_on_gpu(*this)) return gpu().zero(data_, byte_size());
  std::fill_n(data_, byte_size(), std::byte{});
}

void Tensor::wrong_dtype(DType wanted) const { fail("expected a {} tensor, got {}", wanted, *this); }

void Tensor::expect_count(int64_t count) const {
  check(count == count_, "shape {} needs {} values, got {}", shape_, count_, count);
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.form() != b.form() || a.shape() != b.shape()) return false;
  if (is_container(a.dtype()))
    return std::ranges::equal(contents_of(a), contents_of(b),
                              [](const Tensor& x, const Tensor& y) { return identical(x, y); });
  if (a.dtype() == DType::string) return to_strings(a) == to_strings(b);
  if (is_on_gpu(a)) return identical(on_host(a), on_host(b));
  return std::equal(a.bytes(), a.bytes() + a.byte_size(), b.bytes());
}

std::string format_as(const Tensor& tensor) {
  if (is_container(tensor.dtype())) return std::string(format_as(tensor.dtype()));
  return tensor ? fmt::format("{}{}", tensor.dtype(), tensor.shape()) : "none";
}

}  // namespace actorflow
