#include "engine/tensor/strings.hpp"

#include <algorithm>
#include <charconv>

#include "engine/check.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

// The characters live in the deleter of the elements, where `std::get_deleter` finds them from any view.
struct Characters {
  std::vector<char> bytes;
  void operator()(const String* elements) const { delete[] elements; }
};

std::vector<char>& characters_of(const Tensor& tensor) {
  auto* characters = std::get_deleter<Characters>(tensor.owner());
  check(characters != nullptr, "a string tensor in borrowed memory cannot be written");
  return characters->bytes;
}

template <class TextAt>
void store_texts(const Tensor& tensor, const TextAt& text_at) {
  size_t total = 0;
  for (int64_t index = 0; index < tensor.count(); ++index) {
    const size_t length = text_at(index).size();
    check(length <= UINT32_MAX, "a string is past the limit of 4 GiB");
    total += length == 0 ? 0 : sizeof(uint32_t) + length;
  }
  // The texts may lie among the old characters, so those go last.
  std::vector<char>& kept = characters_of(tensor);
  std::vector<char> bytes(total);
  char* next = bytes.data();
  for (int64_t index = 0; String& element : tensor.values<String>()) {
    const std::string_view text = text_at(index++);
    const auto length = static_cast<uint32_t>(text.size());
    element = {length == 0 ? nullptr : next};
    if (length == 0) continue;
    std::memcpy(next, &length, sizeof(length));
    next = std::ranges::copy(text, next + sizeof(length)).out;
  }
  kept = std::move(bytes);
}

// ONNX Runtime's spelling, which is ONNX's for the special values.
std::string real_text(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-INF" : "INF";
  return fmt::format("{:.8g}", value);
}

std::vector<std::string> number_texts(const Tensor& numbers) {
  std::vector<std::string> texts;
  if (dtypes::any_floats.contains(numbers.dtype())) {
    for (double value : to_reals(numbers)) texts.push_back(real_text(value));
  } else {
    const bool is_unsigned = numbers.dtype() == DType::uint64;
    for (int64_t value : to_integers(numbers))
      texts.push_back(is_unsigned ? std::to_string(static_cast<uint64_t>(value)) : std::to_string(value));
  }
  return texts;
}

template <class T>
bool parse_whole(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size();
}

template <class T>
T parse_number(std::string_view given) {
  constexpr std::string_view blanks = " \t\n\r";
  std::string_view text = given.substr(0, given.find_last_not_of(blanks) + 1);
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  if (text.starts_with('+')) text.remove_prefix(1);
  // An integer may have more digits than a double holds.
  if (T exact = 0; parse_whole(text, exact)) return exact;
  double real = 0;
  check(parse_whole(text, real), "the string {:?} is not a number", given);
  return cast_number<T>(real);
}

}  // namespace

std::shared_ptr<void> allocate_strings(int64_t count) {
  return std::shared_ptr<String>(new String[count], Characters{});
}

void fill_strings(const Tensor& tensor, std::span<const std::string_view> texts) {
  check(std::ssize(texts) == tensor.count(), "{} needs {} values, got {}", tensor, tensor.count(),
        texts.size());
  store_texts(tensor, [&](int64_t index) { return texts[index]; });
}

Tensor make_strings(Shape shape, std::span<const std::string_view> texts) {
  Tensor tensor(DType::string, std::move(shape));
  fill_strings(tensor, texts);
  return tensor;
}

Tensor make_strings(Shape shape, const std::vector<std::string>& texts) {
  return make_strings(std::move(shape), std::vector<std::string_view>(texts.begin(), texts.end()));
}

std::vector<std::string_view> to_strings(const Tensor& tensor) {
  std::vector<std::string_view> texts(tensor.count());
  std::ranges::transform(tensor.values<String>(), texts.begin(), view_of);
  return texts;
}

void own_strings(const Tensor& tensor) {
  if (tensor.dtype() != DType::string) return;
  const std::vector<char>& own = characters_of(tensor);
  const std::span elements = tensor.values<String>();
  const auto is_own = [&](String element) {
    return element.stored == nullptr || (std::less_equal{}(own.data(), element.stored) &&
                                         std::less{}(element.stored, own.data() + own.size()));
  };
  if (!std::ranges::all_of(elements, is_own))
    store_texts(tensor, [&](int64_t index) { return view_of(elements[index]); });
}

void cast_strings(const Tensor& to, const Tensor& from) {
  if (to.dtype() == DType::string) {
    const std::vector<std::string> texts = number_texts(from);
    return store_texts(to, [&](int64_t index) { return std::string_view(texts[index]); });
  }
  const bool is_real = dtypes::any_floats.contains(to.dtype()) || to.dtype() == DType::boolean;
  const Tensor wide(is_real                       ? DType::float64
                    : to.dtype() == DType::uint64 ? DType::uint64
                                                  : DType::int64,
                    from.shape());
  dispatch<DTypeSet{DType::float64, DType::int64, DType::uint64}>(wide.dtype(), [&]<class T>() {
    std::ranges::transform(to_strings(from), wide.data<T>(), parse_number<T>);
  });
  cast_into(to, wide);
}

}  // namespace actorflow
