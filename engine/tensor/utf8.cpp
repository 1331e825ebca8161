#include "engine/tensor/utf8.hpp"

#include <algorithm>
#include <bit>

#include "engine/check.hpp"

namespace actorflow {
namespace {

constexpr char32_t last_character = 0x10FFFF;

size_t encoded_length(char32_t character) {
  return character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
}

}  // namespace

char32_t take_character(std::string_view& text) {
  const auto first = static_cast<uint8_t>(text[0]);
  if (first < 0x80) {
    text.remove_prefix(1);
    return first;
  }
  const size_t length = std::countl_one(first);
  char32_t character = first & (0x7FU >> length);
  bool is_valid = length >= 2 && length <= text.size();
  for (size_t at = 1; is_valid && at < length; ++at) {
    is_valid = (text[at] & 0xC0) == 0x80;
    character = character << 6 | (text[at] & 0x3F);
  }
  check(is_valid && encoded_length(character) == length && character <= last_character,
        "a string is not UTF-8 at {:?}", text.substr(0, 16));
  text.remove_prefix(length);
  return character;
}

void append_character(std::string& text, char32_t character) {
  check(character <= last_character, "{:#x} is not a character", static_cast<uint32_t>(character));
  const size_t length = encoded_length(character);
  const unsigned lead = length == 1 ? 0 : 0xFF00U >> length;
  text += static_cast<char>(lead | character >> (6 * (length - 1)));
  for (size_t rest = length - 1; rest-- > 0;)
    text += static_cast<char>(0x80 | (character >> (6 * rest) & 0x3F));
}

size_t character_count(std::string_view text) {
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < 0x80; })) return text.size();
  size_t count = 0;
  for (; !text.empty(); ++count) take_character(text);
  return count;
}

}  // namespace actorflow
