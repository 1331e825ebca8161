// Sequences, maps and optionals. Each is a `Tensor` with no axes, whose dtype says what it holds. So it
// passes along edges and through control flow as any tensor does, and only its own operators look inside.
#pragma once

#include "engine/tensor/tensor.hpp"

namespace actorflow {

/// These fail for what ONNX's operators never nest, such as a sequence of sequences.
DType sequence_of(DType item);
DType optional_of(DType item);
DType map_of(DType key, DType value);

bool is_sequence(DType dtype);
bool is_optional(DType dtype);
/// True for a map, and for a sequence of maps.
bool holds_maps(DType dtype);
/// What a sequence or an optional holds, or a map's values.
DType item_dtype(DType container);
/// For a map, or a sequence of maps.
DType key_dtype(DType container);
/// Such as `sequence<float32>`.
std::string container_name(DType container);

/// Tensors that do not own their memory are copied, and the others are shared.
Tensor make_sequence(DType item, std::vector<Tensor> items);
/// With no tensor, the optional is empty.
Tensor make_optional(DType item, const Tensor& value = {});
/// `keys` is a list of int64 or of strings, in ascending order. A list of `values` makes a map. A matrix
/// makes a sequence of maps, one for each row, that all have these keys.
Tensor make_maps(const Tensor& keys, const Tensor& values);

/// The tensors of a sequence of tensors, or the one or none of an optional.
std::span<const Tensor> items_of(const Tensor& container);
/// What `make_maps` took.
const Tensor& keys_of(const Tensor& maps);
const Tensor& values_of(const Tensor& maps);

/// The places of a list of keys in ascending order. Of keys that are equal, only the last is listed.
std::vector<int64_t> key_order(const Tensor& keys);

/// Puts a value into an optional, or takes it out, where that gives it the dtype. Fails on an empty optional.
Tensor with_optionality(Tensor value, DType dtype);

/// A container whose tensors nothing else refers to. Any other tensor is returned as it is.
Tensor with_own_items(Tensor value);

/// The plain tensors in a value, for files. Each comes with what to append to the value's name, such as `.0`
/// or `.keys`.
std::vector<std::pair<std::string, Tensor>> parts_of(const Tensor& value);

/// For `Tensor` itself: what a container's one element is.
std::vector<Tensor>& contents_of(const Tensor& container);

}  // namespace actorflow
