// A decoder's key-value cache and its mask, where each sample has reached a position of its own.
#include <algorithm>

#include "engine/ops/copying.hpp"
#include "engine/ops/heads.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/required_dims.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

Dim only_size(const Site& site, size_t port) {
  const Dims sizes = site.elements(port);
  check(sizes.size() == 1, "input {} must hold one value", port);
  return sizes[0];
}

// AppendToCache gives [batch, heads, the longer of `total` and the past, size]. Each sample has its past,
// then the fresh tokens up to its end, and then zeros. So the past may be a longer buffer that is only partly
// used.
enum Input : uint8_t { fresh, ends, total, past };

void append_types(Site& site) {
  site.require_same_dtype({fresh, past});
  check(site.dtype(ends) == DType::int64, "the ends must be int64");
}

void append_shapes(Site& site) {
  const Heads heads = Heads::of(site, fresh, "num_heads");
  Dim length = only_size(site, total);
  require_dims(site, ends, {heads.batch});
  if (site.has_input(past)) {
    check(site.rank(past) == 4, "the past must have four axes");
    require_dims(site, past, {heads.batch, heads.count, site.dims(past)[2], heads.size});
    length = max(length, site.dims(past)[2]);
  }
  site.set_dims(0, {heads.batch, heads.count, length, heads.size});
}

void append(const Call& call) {
  const Heads heads = Heads::of(call, fresh, "num_heads");
  const Tensor& cache = call.output();
  const int64_t count = cache.shape()[1], length = cache.shape()[2], added = heads.length.size();
  const int64_t held = call.has_input(past) ? call.input(past).shape()[2] : 0;
  const std::span<const int64_t> limits = call.input(ends).values<int64_t>();
  for (int64_t end : limits) {
    check(end >= added && end - added <= held && end <= length,
          "{} new tokens cannot end at {}, with {} in the past and room for {}", added, end, held, length);
  }
  const int64_t row_bytes = cache.shape()[3] * size_of(cache.dtype());
  Heads fresh_bytes = heads;
  fresh_bytes.size = row_bytes;
  parallel_for(std::ssize(limits) * count, 0.03 * length * row_bytes, [&](int64_t first, int64_t last) {
    for (int64_t head = first; head < last; ++head) {
      const int64_t end = limits[head / count], start = end - added;
      const Matrix<std::byte> to{cache.bytes() + head * length * row_bytes, row_bytes};
      const auto from = fresh_bytes.matrix(call.input(fresh).bytes(), head / count, head % count);
      if (start > 0)
        copy_bytes(to.data, call.input(past).bytes() + head * held * row_bytes, start * row_bytes);
      for (int64_t token = 0; token < added; ++token)
        copy_bytes(&to(start + token, 0), &from(token, 0), row_bytes);
      std::fill(to.from(end, 0).data, to.from(length, 0).data, std::byte{0});
    }
  });
}

// CausalMask takes the queries' positions, as [batch, tokens], and the number of keys. It gives what is added
// to the scores, as [batch, 1, tokens * repeats, keys]: 0 for the `window` keys up to a query's own, else
// -inf.
void mask_types(Site& site) {
  const DType dtype = dtype_from_onnx(site.attributes().integer("to"));
  check((dtypes::floats | dtypes::halves).contains(dtype), "a mask must be of floats, not {}", dtype);
  site.set_dtype(0, dtype);
}

void mask_shapes(Site& site) {
  const Dims tokens = site.dims(0);
  const int64_t repeats = site.attributes().integer("repeats", 1);
  check(tokens.size() == 2 && repeats > 0, "the positions must have two axes, and repeats must be positive");
  site.set_dims(0, {tokens[0], 1, tokens[1] * repeats, only_size(site, 1)});
}

void fill_mask(const Call& call) {
  const Tensor& mask = call.output();
  const Tensor lowest = cast(Tensor::scalar(-std::numeric_limits<float>::infinity()), mask.dtype());
  const int64_t keys = mask.shape().back(), repeats = call.attributes().integer("repeats", 1);
  const int64_t window = call.attributes().integer("window", -1);
  const int64_t* positions = call.input(0).data<int64_t>();
  dispatch_size(size_of(mask.dtype()), [&]<class Bits>() {
    const Bits hidden = *reinterpret_cast<const Bits*>(lowest.bytes());
    parallel_for(mask.count() / keys, 0.1 * keys, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        const int64_t end = std::clamp<int64_t>(positions[row / repeats], -1, keys - 1) + 1;
        const int64_t begin = window < 0 ? 0 : std::max<int64_t>(end - window, 0);
        Bits* line = reinterpret_cast<Bits*>(mask.bytes()) + row * keys;
        std::fill(line, line + begin, hidden);
        std::fill(line + begin, line + end, 0);
        std::fill(line + end, line + keys, hidden);
      }
    });
  });
}

const OperatorFamily family{"Attention",
                            {
                                {.name = "AppendToCache",
                                 .inputs = {3, 4},
                                 .dtypes = dtypes::floats | dtypes::halves,
                                 .in_onnx = false,
                                 .types = append_types,
                                 .shapes = append_shapes,
                                 .compute = append},
                                {.name = "CausalMask",
                                 .inputs = {2},
                                 .dtypes = {DType::int64},
                                 .in_onnx = false,
                                 .types = mask_types,
                                 .shapes = mask_shapes,
                                 .compute = fill_mask},
                            }};

}  // namespace
}  // namespace actorflow
