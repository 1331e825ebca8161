#include "engine/train/dataset.hpp"

#include <algorithm>
#include <numeric>

#include "engine/check.hpp"
#include "engine/files/npy_format.hpp"
#include "engine/files/npz.hpp"
#include "engine/tensor/random.hpp"

namespace actorflow {
namespace {

Shape with_rows(Shape shape, int64_t rows) {
  shape[0] = rows;
  return shape;
}

int64_t row_bytes(const Tensor& array) { return array.byte_size() / array.shape()[0]; }

Batch view_rows(const Batch& arrays, int64_t first, int64_t count) {
  Batch view;
  for (const auto& [name, array] : arrays) {
    view[name] = {array.form(), with_rows(array.shape(), count), array.bytes() + first * row_bytes(array),
                  array.owner()};
  }
  return view;
}

// Not `std::shuffle`, whose order differs between standard libraries.
std::vector<int64_t> shuffled_rows(int64_t count, RandomStream random) {
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  for (int64_t last = count - 1; last > 0; --last)
    std::swap(rows[last], rows[random.bits(last) % (last + 1)]);
  return rows;
}

}  // namespace

int64_t sample_count(const Batch& arrays) {
  check(!arrays.empty(), "the data has no arrays");
  const auto& [first_name, first] = *arrays.begin();
  for (const auto& [name, array] : arrays) {
    check(array && array.rank() > 0 && array.layout() == Layout{},
          "'{}' is {}, but must be a row-major array with the samples on axis 0", name, array);
    check(array.shape()[0] == first.shape()[0], "'{}' has {} samples, but '{}' has {}", name,
          array.shape()[0], first_name, first.shape()[0]);
  }
  check(first.shape()[0] > 0, "the data has no samples");
  return first.shape()[0];
}

Batch take_rows(const Batch& arrays, std::span<const int64_t> rows) {
  Batch taken;
  for (const auto& [name, array] : arrays) {
    const int64_t length = row_bytes(array);
    std::byte* to = (taken[name] = Tensor(array.dtype(), with_rows(array.shape(), std::ssize(rows)))).bytes();
    for (int64_t row : rows) to = std::copy_n(array.bytes() + row * length, length, to);
  }
  return taken;
}

Dataset::Dataset(Batch arrays, InputFiles files)
    : arrays_(std::move(arrays)), size_(sample_count(arrays_)), files_(std::move(files)) {}

Dataset Dataset::read(const Texts& sources, const Texts& wanted) {
  Batch arrays;
  InputFiles files;
  Texts found;
  const auto offer = [&](const std::string& name, const std::function<Tensor()>& read) {
    check(std::ranges::count(found, name) == 0, "the array '{}' is given twice", name);
    found.push_back(name);
    if (std::ranges::count(wanted, name) != 0) arrays[name] = read();
  };
  for (const std::string& source : sources) {
    const size_t sign = source.find('=');
    if (sign != std::string::npos && !std::filesystem::exists(source)) {
      files.add(source.substr(sign + 1));
      offer(source.substr(0, sign), [&] { return map_npy(source.substr(sign + 1)); });
      continue;
    }
    check(!source.ends_with(".npy"), "'{0}' holds one array, so say which: NAME={0}", source);
    files.add(source);
    const NpzReader archive(source);
    for (const std::string& name : archive.names()) offer(name, [&] { return archive.array(name); });
  }
  for (const std::string& name : wanted)
    check(arrays.contains(name), "the data has no array '{}'; it has {}, and needs {}", name, found, wanted);
  note_inputs(files);
  return Dataset(std::move(arrays), std::move(files));
}

DataSource Dataset::batches(const Batching& batching, uint64_t seed) const {
  const int64_t batch = std::min(batching.batch, size_);
  check(batch > 0, "the batch must be at least 1, not {}", batching.batch);
  check(!batching.drops_last || batch == batching.batch,
        "the data has {} samples, so dropping the last batch of {} leaves nothing", size_, batching.batch);
  const auto batches_left = [=, size = size_](const DataPosition& position) {
    const int64_t left = std::max<int64_t>(size - position.samples, 0);
    return batching.drops_last ? left / batch : divide_up(left, batch);
  };
  const auto open = [=, *this](const DataPosition& from) -> BatchStream {
    const RandomStream random = RandomStream(seed).fork("data order").fork(from.epoch);
    return [=, *this, position = from,
            order = shuffled_rows(batching.shuffles ? size_ : 0,
                                  random)]() mutable -> std::optional<std::vector<Batch>> {
      if (batches_left(position) == 0) return std::nullopt;
      const int64_t first = position.samples, count = std::min(batch, size_ - first);
      position.samples += count;
      return std::vector{order.empty() ? view_rows(arrays_, first, count)
                                       : take_rows(arrays_, std::span(order).subspan(first, count))};
    };
  };
  return {open, batches_left};
}

}  // namespace actorflow
