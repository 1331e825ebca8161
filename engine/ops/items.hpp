#pragma once

#include "engine/graph/facts.hpp"
#include "engine/tensor/containers.hpp"

namespace actorflow {

/// What is known of a sequence or an optional, given the shape of each tensor in it.
inline Facts container_facts(DType dtype, std::optional<Dims> item_dims = {}) {
  return {.dtype = dtype, .dims = Dims{}, .item_dims = std::move(item_dims)};
}

/// What is known of one item. Items may differ in their open sizes, so it gets symbols of its own.
inline Facts item_facts(const Facts& container) {
  const DType dtype = item_dtype(container.dtype);
  if (is_container(dtype)) return container_facts(dtype, container.item_dims);
  std::optional<Dims> dims = container.item_dims;
  for (size_t axis = 0; dims && axis < dims->size(); ++axis) {
    if (!(*dims)[axis].is_fixed()) (*dims)[axis] = Dim::unknown((*dims)[axis].size());
  }
  return {dtype, std::move(dims)};
}

}  // namespace actorflow
