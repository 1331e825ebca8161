#include "engine/tensor/convert.hpp"

#include <functional>

#include "engine/check.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/gpu.hpp"
#include "engine/tensor/strided.hpp"

namespace actorflow {
namespace {

// A part of a blocked tensor that is a plain strided box both there and in an unblocked one.
struct Box {
  Shape shape;
  Strides blocked_strides, plain_strides;
  int64_t blocked_offset = 0, plain_offset = 0;
};

// Cuts the logical range of each axis into its whole blocks and what is left, block size by block size.
void for_each_box(const Tensor& blocked, const Strides& plain_strides,
                  const std::function<void(const Box&)>& visit) {
  const auto stored = blocked.layout().stored_axes(blocked.shape());
  const std::function<void(size_t, Box)> cut = [&](size_t axis, Box box) {
    if (axis == blocked.rank()) return visit(box);
    int64_t rest = blocked.shape()[axis];
    for (size_t outer = 0; outer < stored.size(); ++outer) {
      if (stored[outer].axis != axis) continue;
      const int64_t whole = rest / stored[outer].step;
      if (whole == 0) continue;
      Box part = box;
      for (size_t inner = outer; inner < stored.size(); ++inner) {
        if (stored[inner].axis != axis) continue;
        part.shape.push_back(inner == outer ? whole : stored[inner].extent);
        part.blocked_strides.push_back(stored[inner].stride);
        part.plain_strides.push_back(stored[inner].step * plain_strides[axis]);
      }
      cut(axis + 1, std::move(part));
      rest -= whole * stored[outer].step;
      box.blocked_offset += whole * stored[outer].stride;
      box.plain_offset += whole * stored[outer].step * plain_strides[axis];
    }
  };
  cut(0, {});
}

void reorder_into(const Tensor& to, const Tensor& from) {
  const int64_t size = size_of(to.dtype());
  if (!from.layout().is_blocked()) {
    for_each_box(to, from.layout().strides(from.shape()), [&](const Box& box) {
      copy_strided(to.bytes() + box.blocked_offset * size, box.blocked_strides,
                   from.bytes() + box.plain_offset * size, box.plain_strides, box.shape, size);
    });
    clear_padding(to);
  } else if (!to.layout().is_blocked()) {
    for_each_box(from, to.layout().strides(to.shape()), [&](const Box& box) {
      copy_strided(to.bytes() + box.plain_offset * size, box.plain_strides,
                   from.bytes() + box.blocked_offset * size, box.blocked_strides, box.shape, size);
    });
  } else {
    reorder_into(to, convert(from, Form().stored_as(from.form())));
  }
}

}  // namespace

void convert_into(const Tensor& to, const Tensor& from) {
  check(to.shape() == from.shape(), "cannot convert {} into {}", from, to);
  if (to.layout() == from.layout()) return cast_into(to, from);
  if (is_on_gpu(to)) return to.copy_from(convert(from, on(Device::host, to.form())));
  reorder_into(to, convert(on_host(from), Form{.layout = from.layout()}.stored_as(to.form())));
}

Tensor convert(const Tensor& tensor, const Form& form) {
  if (tensor.form() == form) return tensor;
  Tensor result(form, tensor.shape());
  convert_into(result, tensor);
  return result;
}

void clear_padding(const Tensor& tensor) {
  if (tensor.stored_count() == tensor.count()) return;
  constexpr uint64_t zero = 0;
  const int64_t size = size_of(tensor.dtype());
  const auto stored = tensor.layout().stored_axes(tensor.shape());
  Strides strides;
  for (const auto& axis : stored) strides.push_back(axis.stride);
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    // Written as digits, one per stored axis, a padded index passes the last real one at some digit.
    Shape box;
    for (const auto& part : stored) box.push_back(part.extent);
    int64_t offset = 0, last = tensor.shape()[axis] - 1;
    for (size_t place = 0; place < stored.size(); ++place) {
      if (stored[place].axis != axis) continue;
      const int64_t digit = last / stored[place].step;
      box[place] = stored[place].extent - digit - 1;
      copy_strided(tensor.bytes() + (offset + (digit + 1) * strides[place]) * size, strides,
                   reinterpret_cast<const std::byte*>(&zero), Strides(box.size(), 0), box, size);
      box[place] = 1;
      offset += digit * strides[place];
      last %= stored[place].step;
    }
  }
}

}  // namespace actorflow
