#include "engine/ops/letter_case.hpp"

#include <cwctype>

#include "engine/check.hpp"
#include "engine/tensor/utf8.hpp"

namespace actorflow {
namespace {

template <class Change>
std::string with_each_character(std::string_view text, const Change& change) {
  std::string changed;
  changed.reserve(text.size());
  while (!text.empty()) {
    const bool is_ascii = static_cast<unsigned char>(text[0]) < 0x80;
    const wint_t character = change(is_ascii ? text[0] : take_character(text));
    if (is_ascii) text.remove_prefix(1);
    if (character < 0x80) {
      changed += static_cast<char>(character);
    } else {
      append_character(changed, character);
    }
  }
  return changed;
}

}  // namespace

LetterCase::LetterCase(const std::string& locale) {
  // A name with a slash would be a path to load from.
  const bool is_name = !locale.empty() && locale.find('/') == std::string::npos;
  locale_t found = is_name ? newlocale(LC_CTYPE_MASK, locale.c_str(), nullptr) : nullptr;
  const bool has_dotless_i = locale.starts_with("tr_") || locale.starts_with("az_");
  if (found == nullptr && !has_dotless_i) found = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  check<Unsupported>(found != nullptr, "the locale '{}' is not installed",
                     has_dotless_i ? locale : "C.UTF-8");
  locale_.reset(found, freelocale);
}

std::string LetterCase::lower(std::string_view text) const {
  return with_each_character(text, [&](wint_t character) { return towlower_l(character, locale_.get()); });
}

std::string LetterCase::upper(std::string_view text) const {
  return with_each_character(text, [&](wint_t character) { return towupper_l(character, locale_.get()); });
}

}  // namespace actorflow
