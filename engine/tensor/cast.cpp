#include "engine/tensor/cast.hpp"

#include "engine/check.hpp"
#include "engine/tensor/bools.hpp"
#include "engine/tensor/gpu.hpp"
#include "engine/tensor/nibbles.hpp"
#include "engine/tensor/small_floats.hpp"
#include "engine/tensor/stored_tile.hpp"
#include "engine/tensor/strings.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

void cast_reals(const Tensor& to, const Tensor& from) {
  parallel_for(to.stored_count(), 0.1, [&](int64_t begin, int64_t end) {
    convert_tile(StoredTile(to, 0).at(0, begin), StoredTile(from, 0).at(0, begin), 1, end - begin);
  });
}

template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  std::vector<T> values(tensor.count());
  cast_into(Tensor({dtype_of<T>(), {}}, tensor.shape(), values.data()), tensor);
  return values;
}

}  // namespace

void cast_into(const Tensor& to, const Tensor& from) {
  check(to.stored_count() == from.stored_count(), "cannot cast {} into {}", from, to);
  if (to.dtype() == from.dtype() && to.form().quantization == from.form().quantization)
    return to.copy_from(from);
  if (is_on_gpu(from)) return cast_into(to, on_host(from));
  if (is_on_gpu(to)) return to.copy_from(cast(from, to.dtype()));
  check(!is_container(to.dtype()) && !is_container(from.dtype()), "cannot cast {} into {}", from, to);
  if (holds_objects(to.dtype()) || holds_objects(from.dtype())) return cast_strings(to, from);
  if (dtypes::small_floats.contains(from.dtype())) return cast_into(to, widen_small_floats(from));
  if (dtypes::small_floats.contains(to.dtype())) return narrow_into(to, from);
  if (dtypes::narrow_integers.contains(from.dtype())) return cast_into(to, as_bytes(from));
  if (dtypes::narrow_integers.contains(to.dtype())) {
    // What is out of range keeps its low bits, as in ONNX's own cases.
    cast_into(as_bytes(to), cast(from, DType::int64));
    return extend_nibbles(to);
  }

  if (holds_reals(to.form()) && holds_reals(from.form())) return cast_reals(to, from);
  const auto is_narrow = [](const Tensor& tensor) {
    return holds_reals(tensor.form()) && tensor.dtype() != DType::float32;
  };
  if (is_narrow(to) || is_narrow(from)) return cast_into(to, cast(from, DType::float32));

  constexpr DTypeSet native = dtypes::numbers | dtypes::booleans;
  const Tensor numbers = with_canonical_bools(from);
  dispatch<native>(to.dtype(), [&]<class To>() {
    dispatch<native>(from.dtype(), [&]<class From>() {
      parallel_for(to.stored_count(), 0.4,
                   [out = to.data<To>(), in = numbers.data<From>()](int64_t begin, int64_t end) {
                     for (int64_t i = begin; i < end; ++i) out[i] = cast_number<To>(in[i]);
                   });
    });
  });
}

Tensor cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result({dtype, tensor.layout()}, tensor.shape());
  cast_into(result, tensor);
  return result;
}

std::vector<int64_t> to_integers(const Tensor& tensor) { return to_vector<int64_t>(tensor); }

std::vector<double> to_reals(const Tensor& tensor) { return to_vector<double>(tensor); }

}  // namespace actorflow
