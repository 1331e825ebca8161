#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/tensor/dtype.hpp"
#include "engine/tensor/layout.hpp"
#include "engine/tensor/shape.hpp"

namespace actorflow {

/// No tensor may be larger than this.
inline constexpr int64_t max_tensor_bytes = int64_t{1} << 40;

/// The bytes that a tensor takes, padding included. Fails for a negative size or past `max_tensor_bytes`.
int64_t stored_bytes(const Form& form, const Shape& shape);

/// A handle to an array. Copies share the elements, so constness guards the handle and not the data.
class Tensor {
 public:
  /// No tensor at all, which is not the same as an empty one.
  Tensor() = default;
  /// Allocates, and leaves numbers uninitialised. Strings and containers start empty.
  Tensor(const Form& form, Shape shape);
  Tensor(DType dtype, Shape shape) : Tensor(Form{dtype, {}}, std::move(shape)) {}
  /// Wraps existing memory, which `owner` keeps alive. With no owner, the caller does.
  Tensor(const Form& form, Shape shape, void* data, std::shared_ptr<const void> owner = nullptr);

  static Tensor zeros(DType dtype, Shape shape);

  /// Copies row-major values into a new tensor.
  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    Tensor tensor(dtype_of<T>(), std::move(shape));
    tensor.expect_count(std::ssize(values));
    T* data = tensor.data<T>();
    for (const T& value : values) *data++ = value;
    return tensor;
  }
  template <class T>
  static Tensor list(const std::vector<T>& values) {
    return of<T>({std::ssize(values)}, values);
  }
  template <class T>
  static Tensor scalar(T value) {
    return of<T>({}, {value});
  }

  explicit operator bool() const { return count_ >= 0; }

  const Form& form() const { return form_; }
  DType dtype() const { return form_.dtype; }
  const Layout& layout() const { return form_.layout; }
  /// The logical shape, whatever the layout.
  const Shape& shape() const { return shape_; }
  size_t rank() const { return shape_.size(); }
  /// The number of logical elements.
  int64_t count() const { return count_; }
  int64_t stored_count() const { return stored_count_; }
  int64_t byte_size() const { return stored_count_ * size_of(dtype()); }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  std::byte* bytes() const { return data_; }
  /// The stored elements. Fails unless `T` matches the dtype.
  template <class T>
  T* data() const {
    if (dtype() != dtype_of<T>()) [[unlikely]]
      wrong_dtype(dtype_of<T>());
    return reinterpret_cast<T*>(data_);
  }
  template <class T>
  std::span<T> values() const {
    return {data<T>(), static_cast<size_t>(stored_count_)};
  }

  /// The same memory under another shape with as many elements.
  Tensor reshaped(Shape shape, const Layout& layout = {}) const;
  /// A copy of a container shares the tensors in it.
  Tensor clone() const;
  /// Overwrites the elements with those of a tensor of the same stored size.
  void copy_from(const Tensor& source) const;
  void fill_with_zeros() const;

 private:
  [[noreturn]] void wrong_dtype(DType wanted) const;
  void expect_count(int64_t count) const;

  std::byte* data_ = nullptr;
  int64_t count_ = -1;
  int64_t stored_count_ = 0;
  Form form_;
  Shape shape_;
  std::shared_ptr<const void> owner_;
};

/// Whether two tensors have the same form, shape and bytes.
bool identical(const Tensor& a, const Tensor& b);

/// Such as `float32[1, 3, 224, 224]`.
std::string format_as(const Tensor& tensor);

}  // namespace actorflow
