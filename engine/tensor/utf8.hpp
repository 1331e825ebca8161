#pragma once

#include <string>
#include <string_view>

namespace actorflow {

/// Removes the first character from a text that is not empty, and returns it. Fails unless it is UTF-8.
char32_t take_character(std::string_view& text);
void append_character(std::string& text, char32_t character);

/// Fails unless the text is UTF-8.
size_t character_count(std::string_view text);

}  // namespace actorflow
