#include "engine/ops/expansions/vocabulary.hpp"

#include <algorithm>
#include <numeric>

namespace actorflow::expansions {
namespace {

// Rotates the axes after the batch, so that `second` comes first among them.
Symbol with_axes_rotated(Symbol image, int64_t second) {
  check(image.rank() >= 3, "an image needs at least three axes");
  Integers order(image.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + second, order.end());
  return transposed(image, order);
}

}  // namespace

Symbol plus(Symbol x, Symbol addend) { return addend ? x + addend : x; }

Symbol reshaped(Symbol x, const Integers& shape) {
  return applied("Reshape", x, x.composer->integers(shape));
}

Symbol transposed(Symbol x, const Integers& order) {
  return x.composer->op("Transpose", {x}, {{"perm", order}});
}

Symbol unsqueezed(Symbol x, const Integers& axes) {
  return applied("Unsqueeze", x, x.composer->integers(axes));
}

Symbol sliced(Symbol x, int64_t axis, int64_t begin, int64_t end) {
  Composer& composer = *x.composer;
  return applied("Slice", x, composer.integers({begin}), composer.integers({end}), composer.integers({axis}));
}

Symbol gathered(Symbol x, Symbol indices, int64_t axis) {
  return x.composer->op("Gather", {x, indices}, {{"axis", axis}});
}

Symbol count_up(Symbol count) {
  const Symbol list = applied("Range", number_like(count, 0), reshaped(count, {}), number_like(count, 1));
  // Range gives its length a symbol of its own, which would hide that later sizes are equal.
  return count.composer->op("Reshape", {list, count}, {{"allowzero", 1}});
}

int64_t fixed_size(Symbol x, int64_t axis) {
  const Dim size = x.dims()[resolve_axis(axis, x.rank())];
  check<Unsupported>(size.is_fixed(), "axis {} of '{}' must have a fixed size", axis,
                     x.composer->graph().value(x.id).name);
  return size.size();
}

bool is_single(Symbol x) { return x.facts().dims && product(x.dims()) == 1; }

Symbol channels_first(Symbol image) { return with_axes_rotated(image, image.rank() - 1); }

Symbol with_channels_first(Symbol image, bool is_channels_last,
                           const std::function<Symbol(Symbol)>& formula) {
  return is_channels_last ? with_axes_rotated(formula(channels_first(image)), 2) : formula(image);
}

Symbol dequantized(Symbol x, Symbol scale, Symbol zero_point, int64_t axis) {
  Composer& composer = *x.composer;
  if (zero_point && is_single(scale) != is_single(zero_point)) {
    Symbol& single = is_single(scale) ? scale : zero_point;
    single = applied("Expand", single, composer.shape_of(is_single(scale) ? zero_point : scale));
  }
  return composer.op("DequantizeLinear", {x, scale, zero_point},
                     is_single(scale) ? Attributes{} : Attributes{{"axis", axis}});
}

Symbol rescaled(Symbol x, Symbol scale, Symbol zero_point) {
  Composer& composer = *x.composer;
  const Symbol levels = composer.cast(x, scale.dtype());
  return (zero_point ? levels - composer.cast(zero_point, scale.dtype()) : levels) * scale;
}

}  // namespace actorflow::expansions
