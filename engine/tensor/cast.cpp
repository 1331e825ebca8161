#include "engine/tensor/cast.hpp"

#include "engine/check.hpp"
#include "engine/cuda/gpu.hpp"
#include "engine/tensor/bools.hpp"
#include "engine/tensor/halves.hpp"
#include "engine/tensor/nibbles.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

void cast_half(const Tensor& to, const Tensor& from) {
  const bool widens = to.dtype() == DType::float32;
  dispatch<dtypes::halves>(widens ? from.dtype() : to.dtype(), [&]<class Half>() {
    parallel_for(to.stored_count(), 0.1, [&](int64_t begin, int64_t end) {
      if (widens) {
        widen(to.data<float>() + begin, from.data<Half>() + begin, end - begin);
      } else {
        narrow(to.data<Half>() + begin, from.data<float>() + begin, end - begin);
      }
    });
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
  if (to.dtype() == from.dtype()) return to.copy_from(from);
  if (is_on_gpu(from)) return cast_into(to, on_host(from));
  if (is_on_gpu(to)) return to.copy_from(cast(from, to.dtype()));
  if (dtypes::nibbles.contains(from.dtype())) return cast_into(to, as_bytes(from));
  if (dtypes::nibbles.contains(to.dtype())) {
    // What is out of range keeps its low bits, as in ONNX's own cases.
    cast_into(as_bytes(to), cast(from, DType::int64));
    return extend_nibbles(to);
  }
  if (dtypes::halves.contains(to.dtype())) return cast_half(to, cast(from, DType::float32));
  if (dtypes::halves.contains(from.dtype())) {
    return to.dtype() == DType::float32 ? cast_half(to, from) : cast_into(to, cast(from, DType::float32));
  }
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
