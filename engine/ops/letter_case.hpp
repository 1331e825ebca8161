#pragma once

#include <clocale>
#include <memory>
#include <string>

namespace actorflow {

/// Changes the case of UTF-8 text a character at a time, as a locale does.
class LetterCase {
 public:
  /// Where the machine lacks the locale, Unicode's own mapping stands in. That is refused for the languages
  /// whose mapping differs.
  explicit LetterCase(const std::string& locale);

  std::string lower(std::string_view text) const;
  std::string upper(std::string_view text) const;

 private:
  std::shared_ptr<std::remove_pointer_t<locale_t>> locale_;
};

}  // namespace actorflow
