// Weights of a few bits each, packed into bytes, with a scale for each block of them.
#include <algorithm>

#include "engine/ops/expansions/vocabulary.hpp"

namespace actorflow::expansions {
namespace {

constexpr int64_t int8_accuracy = 4, max_size = int64_t{1} << 31;

int64_t bits_of(Expander& e) {
  const int64_t bits = e.integer("bits", 4);
  check<Unsupported>(bits == 2 || bits == 4 || bits == 8, "bits = {} is not supported", bits);
  return bits;
}

int64_t size_attribute(Expander& e, std::string_view name, std::optional<int64_t> fallback = {}) {
  const int64_t size = e.integer(name, fallback);
  check(size > 0 && size < max_size, "{} must be positive and below {}, not {}", name, max_size, size);
  return size;
}

int level_at(const uint8_t* bytes, int64_t place, int64_t bits) {
  return bytes[place * bits / 8] >> (place * bits % 8) & ((1 << bits) - 1);
}

// Gives each of the first `count` levels along the last axis a byte of its own. Low bits come first.
Symbol unpacked(Symbol bytes, int64_t bits, int64_t count) {
  check(bytes.dtype() == DType::uint8, "packed integers must be uint8, not {}", bytes.dtype());
  if (bits == 8) return bytes;
  Composer& composer = *bytes.composer;
  std::vector<uint8_t> table;
  for (int value = 0; value < 256; ++value) {
    const auto byte = static_cast<uint8_t>(value);
    for (int64_t place = 0; place < 8 / bits; ++place) table.push_back(level_at(&byte, place, bits));
  }
  const Symbol levels =
      gathered(composer.constant(Tensor::of({256, 8 / bits}, table)), composer.cast(bytes, DType::int32));
  Integers shape(bytes.rank());
  shape.back() = fixed_size(bytes, -1) * 8 / bits;
  return shape.back() == count ? reshaped(levels, shape) : sliced(reshaped(levels, shape), -1, 0, count);
}

struct Blocks {
  int64_t depth, columns, bits, size;

  int64_t count() const { return divide_up(depth, size); }
  int64_t middle() const { return int64_t{1} << (bits - 1); }
};

bool is_symmetric(const Facts& zero_points, const Blocks& blocks) {
  const int64_t stride = divide_up(blocks.count() * blocks.bits, 8);
  if (!zero_points.is_constant() || zero_points.value.count() != blocks.columns * stride) return false;
  for (int64_t at = 0; at < blocks.columns * blocks.count(); ++at) {
    const uint8_t* column = zero_points.value.data<uint8_t>() + at / blocks.count() * stride;
    if (level_at(column, at % blocks.count(), blocks.bits) != blocks.middle()) return false;
  }
  return true;
}

// As [columns, blocks], and left out where they are all in the middle of the range.
Symbol zero_points_of(Symbol given, const Blocks& blocks) {
  if (!given) return given;
  if (given.dtype() != DType::uint8) return reshaped(given, {blocks.columns, blocks.count()});
  if (is_symmetric(given.facts(), blocks)) return {};
  return unpacked(reshaped(given, {blocks.columns, divide_up(blocks.count() * blocks.bits, 8)}), blocks.bits,
                  blocks.count());
}

Symbols multiply(Expander& e) {
  const Blocks blocks{.depth = size_attribute(e, "K"),
                      .columns = size_attribute(e, "N"),
                      .bits = bits_of(e),
                      .size = size_attribute(e, "block_size")};
  const bool quantizes_input = e.integer("accuracy_level", 0) == int8_accuracy;
  e.require_default("weight_prepacked", 0);
  const Symbol x = e.input(0), groups = e.optional_input(4), bias = e.optional_input(5);
  check(!x.facts().dims || (x.rank() > 0 && may_equal(x.dims().back(), blocks.depth)),
        "input 0 is {}, but K is {}", x.facts(), blocks.depth);
  const Symbol weights =
      reshaped(e.input(1), {blocks.columns, blocks.count() * blocks.size * blocks.bits / 8});
  const Symbol scales = reshaped(e.input(2), {blocks.columns, blocks.count()});
  const Symbol zero_points = zero_points_of(e.optional_input(3), blocks);
  if (blocks.bits != 2 && !groups && (!zero_points || zero_points.dtype() == DType::uint8)) {
    Symbols inputs{x, weights, bias, e.cast(scales, DType::float32)};
    if (zero_points) inputs.push_back(zero_points);
    return {e.op(
        "BlockMatMul", inputs,
        {{"bits", blocks.bits}, {"block_size", blocks.size}, {"quantizes_input", int64_t{quantizes_input}}})};
  }
  // The rare forms have their weights turned into floats.
  const Symbol block_of = groups ? sliced(groups, 0, 0, blocks.depth)
                                 : count_up(e.integers({blocks.depth})) / static_cast<double>(blocks.size);
  const Symbol floats = rescaled(unpacked(weights, blocks.bits, blocks.depth), gathered(scales, block_of, 1),
                                 zero_points ? gathered(zero_points, block_of, 1)
                                             : number_like(scales, static_cast<double>(blocks.middle())));
  return {plus(e.op("MatMul", {x, transposed(floats, {1, 0})}), bias)};
}

// The sixteen values of bitsandbytes' two 4-bit formats, FP4 and NF4.
std::vector<float> code_book(int64_t format) {
  check<Unsupported>(format == 0 || format == 1, "quant_type = {} is not supported", format);
  if (format == 1) {
    return {-1.0F,         -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F,
            -0.091050036F, 0.0F,        0.0795803F,   0.1609302F,   0.2461123F,   0.33791524F,
            0.44070983F,   0.562617F,   0.72295684F,  1.0F};
  }
  std::vector<float> values;
  for (float sign : {1.0F, -1.0F}) {
    for (float twelfths : {0.0F, 0.0625F, 8.0F, 12.0F, 4.0F, 6.0F, 2.0F, 3.0F})
      values.push_back(sign * twelfths / 12);
  }
  return values;
}

// Its blocks run on from one column into the next, and its high nibbles come first. The weights become
// floats.
Symbols multiply_by_code_book(Expander& e) {
  e.require_default("training_mode", 0);
  e.require_default("transB", 1);
  const int64_t depth = size_attribute(e, "K"), columns = size_attribute(e, "N"),
                block = size_attribute(e, "block_size");
  const std::vector<float> values = code_book(e.integer("quant_type"));
  std::vector<float> pairs;
  for (float high : values) {
    for (float low : values) pairs.insert(pairs.end(), {high, low});
  }
  const Symbol table = e.cast(e.constant(Tensor::of({256, 2}, pairs)), e.input(2).dtype());
  const Symbol levels = reshaped(gathered(table, e.cast(e.input(1), DType::int32)), {-1});
  const Symbol whole_blocks =
      e.op("Pad", {levels, e.integers({0, round_up(depth * columns, block) - fixed_size(levels, 0)})});
  const Symbol scaled = reshaped(reshaped(whole_blocks, {-1, block}) * reshaped(e.input(2), {-1, 1}), {-1});
  const Symbol weights = reshaped(sliced(scaled, 0, 0, depth * columns), {columns, depth});
  return {e.op("MatMul", {e.input(0), transposed(weights, {1, 0})})};
}

// Gathers first, so that only the chosen slices are ever unpacked and dequantised.
Symbols gather(Expander& e) {
  const Symbol table = e.input(0), all_scales = e.input(2);
  const bool is_packed = table.dtype() == DType::uint8;
  const int64_t bits = bits_of(e), block = size_attribute(e, "block_size", 128);
  const auto axis = static_cast<int64_t>(resolve_axis(e.integer("gather_axis", 0), table.rank()));
  const auto block_axis = static_cast<int64_t>(resolve_axis(e.integer("quantize_axis", 1), table.rank()));
  check(!is_packed || bits == 8 || axis + 1 < table.rank(), "it cannot gather along the packed axis");

  const Symbol given = e.cast(e.input(1), DType::int64);
  const auto size = static_cast<double>(fixed_size(table, axis));
  const Symbol clipped = applied("Clip", given, number_like(given, -size), number_like(given, size - 1));
  const Symbol indices = applied("Mod", clipped, number_like(given, size));
  const Symbol block_indices = axis == block_axis ? indices / static_cast<double>(block) : indices;

  // An index that is out of range gives zeros.
  Integers later_axes;
  for (int64_t later = axis + 1; later < table.rank(); ++later) later_axes.push_back(later - table.rank());
  const Symbol is_valid = e.cast(applied("Equal", given, clipped), all_scales.dtype());
  const Symbol scales = gathered(all_scales, block_indices, axis) *
                        (later_axes.empty() ? is_valid : unsqueezed(is_valid, later_axes));

  Symbol levels = gathered(table, indices, axis), zero_points = e.optional_input(3);
  if (zero_points) zero_points = gathered(zero_points, block_indices, axis);
  if (is_packed) {
    levels = unpacked(levels, bits, fixed_size(table, -1) * 8 / bits);
    zero_points = zero_points ? unpacked(zero_points, bits, fixed_size(all_scales, -1))
                              : applied("Expand", number_like(table, 1 << (bits - 1)), e.shape_of(scales));
  }
  if (axis == block_axis) return {rescaled(levels, scales, zero_points)};
  return {
      e.op("DequantizeLinear", {levels, scales, zero_points},
           {{"axis", block_axis < axis ? block_axis : block_axis - table.rank()}, {"block_size", block}})};
}

const ExpansionFamily family{
    contrib("MatMulNBits", multiply),
    contrib("MatMulBnb4", multiply_by_code_book),
    contrib("GatherBlockQuantized", gather),
};

}  // namespace
}  // namespace actorflow::expansions
