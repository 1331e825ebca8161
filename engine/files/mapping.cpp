#include "engine/files/mapping.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "engine/check.hpp"
#include "engine/files/file.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/tensor/gpu.hpp"
#include "engine/tensor/strided.hpp"

namespace actorflow {
namespace {

struct Unmap {
  void operator()(void* start) const { munmap(start, length); }
  size_t length;
};

void drop_mapped(const Tensor& mapped) {
  const auto lead = reinterpret_cast<uintptr_t>(mapped.bytes()) % sysconf(_SC_PAGESIZE);
  madvise(mapped.bytes() - lead, lead + mapped.byte_size(), MADV_DONTNEED);
}

// `rows` has the form of `whole`, and begins at a whole block of its first axis.
void store_rows(const Tensor& whole, const Tensor& rows, int64_t first_row) {
  const auto to_axes = whole.layout().stored_axes(whole.shape());
  Shape box;
  Strides to_strides, from_strides;
  for (const auto& axis : to_axes) to_strides.push_back(axis.stride);
  for (const auto& axis : rows.layout().stored_axes(rows.shape())) {
    box.push_back(axis.extent);
    from_strides.push_back(axis.stride);
  }
  const auto outermost = std::ranges::find(to_axes, 0, &Layout::StoredAxis::axis);
  const int64_t size = size_of(whole.dtype()), offset = first_row / outermost->step * outermost->stride;
  copy_strided(whole.bytes() + offset * size, to_strides, rows.bytes(), from_strides, box, size);
}

}  // namespace

Tensor map_tensor(const std::filesystem::path& path, int64_t offset, const Form& form, const Shape& shape) {
  const int64_t lead = offset % sysconf(_SC_PAGESIZE);
  const auto length = static_cast<size_t>(lead + stored_bytes(form, shape));
  void* start = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, File::open(path).descriptor(), offset - lead);
  if (start == MAP_FAILED) fail("cannot read '{}': {}", path.string(), std::strerror(errno));
  return {form, shape, static_cast<std::byte*>(start) + lead, std::shared_ptr<void>(start, Unmap{length})};
}

bool is_mapped(const Tensor& tensor) { return std::get_deleter<Unmap>(tensor.owner()) != nullptr; }

bool all_slabs(const Tensor& floats, bool (*passes)(std::span<const float>)) {
  constexpr int64_t slab_floats = 4 << 20;
  for (int64_t first = 0; first < floats.stored_count(); first += slab_floats) {
    const Tensor slab(Form{DType::float32}, {std::min(slab_floats, floats.stored_count() - first)},
                      floats.data<float>() + first);
    if (!passes(slab.values<float>())) return false;
    if (is_mapped(floats)) drop_mapped(slab);
  }
  return true;
}

void drop_pages(const Tensor& tensor) {
  if (is_mapped(tensor)) drop_mapped(tensor);
}

void convert_in_slabs(const Tensor& to, const Tensor& from, int64_t slab_bytes) {
  if (!is_mapped(from) || from.byte_size() <= slab_bytes || !from.layout().is_default() || is_on_gpu(to))
    return convert_into(to, from);
  // Where the order of the elements stays, a slab may end anywhere, however long a row is.
  if (to.layout().is_default() && to.rank() != 1)
    return convert_in_slabs(to.reshaped({to.count()}), from.reshaped({from.count()}), slab_bytes);
  Shape shape = from.shape();
  const int64_t all_rows = shape[0], row_bytes = from.byte_size() / all_rows;
  const int64_t slab_rows = round_up(divide_up(slab_bytes, row_bytes), to.layout().block_size(0));
  for (int64_t first = 0; first < all_rows; first += slab_rows) {
    shape[0] = std::min(slab_rows, all_rows - first);
    const Tensor slab(from.form(), shape, from.bytes() + first * row_bytes);
    store_rows(to, convert(slab, to.form()), first);
    drop_mapped(slab);
  }
}

}  // namespace actorflow
