#pragma once

#include "engine/check.hpp"
#include "engine/ops/derivatives.hpp"
#include "engine/ops/expansion.hpp"

// The steps that the formulas of expansions share.
namespace actorflow::expansions {

using Symbols = std::vector<Symbol>;

/// `x` itself where `addend` is left out.
Symbol plus(Symbol x, Symbol addend);

/// As in Reshape, a 0 keeps the size of its axis.
Symbol reshaped(Symbol x, const Integers& shape);
Symbol transposed(Symbol x, const Integers& order);
Symbol unsqueezed(Symbol x, const Integers& axes);
Symbol sliced(Symbol x, int64_t axis, int64_t begin, int64_t end);
Symbol gathered(Symbol x, Symbol indices, int64_t axis = 0);
/// The int64 list from 0 up to `count`, which has one element.
Symbol count_up(Symbol count);

/// The size of an axis, which may count from the end. Refuses one that is open.
int64_t fixed_size(Symbol x, int64_t axis);
/// Whether it is sure to have one element.
bool is_single(Symbol x);

/// Moves the last axis to second place.
Symbol channels_first(Symbol image);
/// Applies a formula for channels-first images to one whose channels may be last.
Symbol with_channels_first(Symbol image, bool is_channels_last, const std::function<Symbol(Symbol)>& formula);

/// A DequantizeLinear. The scale and the optional zero point each have one element, or one for each place
/// along `axis`.
Symbol dequantized(Symbol x, Symbol scale, Symbol zero_point, int64_t axis = -1);
/// The same in plain arithmetic, for a scale and a zero point that broadcast.
Symbol rescaled(Symbol x, Symbol scale, Symbol zero_point);

}  // namespace actorflow::expansions
