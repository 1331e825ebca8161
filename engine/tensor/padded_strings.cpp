#include "engine/tensor/padded_strings.hpp"

#include <algorithm>

#include "engine/error.hpp"
#include "engine/tensor/strings.hpp"
#include "engine/tensor/utf8.hpp"

namespace actorflow {
namespace {

template <class Unit, class Text>
Tensor padded_units(Shape shape, const std::vector<Text>& texts) {
  size_t width = 1;
  for (const Text& text : texts) width = std::max(width, text.size());
  shape.push_back(static_cast<int64_t>(width));
  Tensor padded = Tensor::zeros(dtype_of<Unit>(), std::move(shape));
  for (size_t index = 0; index < texts.size(); ++index)
    std::ranges::copy(texts[index], padded.data<Unit>() + index * width);
  return padded;
}

}  // namespace

Tensor unpad_strings(const Tensor& padded) {
  const int64_t width = padded.shape().back();
  Tensor strings(DType::string, Shape(padded.shape().begin(), padded.shape().end() - 1));
  std::string all;
  std::vector<size_t> ends(strings.count());
  dispatch<DTypeSet{DType::uint8, DType::uint32}>(padded.dtype(), [&]<class Unit>() {
    for (int64_t index = 0; index < strings.count(); ++index) {
      std::span units(padded.data<Unit>() + index * width, width);
      while (!units.empty() && units.back() == 0) units = units.first(units.size() - 1);
      for (Unit unit : units) {
        if (sizeof(Unit) == 1 || unit < 0x80) {
          all += static_cast<char>(unit);
        } else {
          append_character(all, unit);
        }
      }
      ends[index] = all.size();
    }
  });
  std::vector<std::string_view> texts;
  texts.reserve(ends.size());
  for (size_t start = 0; size_t end : ends) {
    texts.emplace_back(all.data() + start, end - start);
    start = end;
  }
  fill_strings(strings, texts);
  return strings;
}

Tensor pad_strings(const Tensor& strings) {
  const std::vector<std::string_view> texts = to_strings(strings);
  std::vector<std::u32string> decoded(texts.size());
  try {
    for (size_t index = 0; index < texts.size(); ++index) {
      for (std::string_view rest = texts[index]; !rest.empty();) decoded[index] += take_character(rest);
    }
  } catch (const Error&) {
    return padded_units<uint8_t>(strings.shape(), texts);
  }
  return padded_units<uint32_t>(strings.shape(), decoded);
}

}  // namespace actorflow
