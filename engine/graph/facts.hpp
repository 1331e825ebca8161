#pragma once

#include <optional>

#include "engine/graph/dim.hpp"
#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// What is known about a tensor before it is computed.
struct Facts {
  /// The dtype that the model declares, whichever one the tensor is stored in.
  DType dtype = DType::float32;
  /// Absent where not even the rank is known.
  std::optional<Dims> dims;
  /// The elements, where they are constant or follow from shapes alone.
  Tensor value;
  /// One symbol per element where `value` only holds at nominal sizes, else empty.
  std::vector<uint64_t> symbols;
  /// The narrower type through which the model passes it, by a QuantizeLinear and a DequantizeLinear or by
  /// two Casts. It can be stored so at no further loss. Set just before negotiation.
  std::optional<Form> rounded_to;
  /// For a sequence or an optional, the shape of each tensor in it, if the rank is known. They may differ in
  /// a size that is symbolic.
  std::optional<Dims> item_dims;

  static Facts of(const Tensor& tensor) { return {tensor.dtype(), to_dims(tensor.shape()), tensor, {}}; }

  bool is_constant() const { return value && symbols.empty(); }
  bool has_fixed_shape() const { return dims && all_fixed(*dims); }
  bool has_rank(size_t rank) const { return dims && dims->size() == rank; }
  /// The shape at nominal sizes, for costs. An unknown rank reads as a short vector.
  Shape nominal_shape() const { return dims ? to_shape(*dims) : Shape{256}; }
  double nominal_count() const;
};

/// The shape of a tensor that may have either of two. Absent unless both have the same rank.
std::optional<Dims> common_dims(std::optional<Dims> a, const std::optional<Dims>& b);

/// Such as `float32[~1, 3, 224, 224]`.
std::string format_as(const Facts& facts);

}  // namespace actorflow
