// What the readers of cluster files, stack files and models' configurations share.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace actorflow::figures {

using Json = nlohmann::ordered_json;

struct Range {
  double least, most;
  bool is_whole = false;
};
inline constexpr Range rate{1e-6, 1e9}, from_zero{0, 1e9}, fraction{0, 1}, count{1, 65535, true};

/// A number of a file, and the field that it fills.
struct Figure {
  /// With its section, as in `host.devices`.
  std::string name;
  double* value;
  Range range;

  std::string section() const { return name.substr(0, name.find('.')); }
  std::string key() const { return name.substr(name.find('.') + 1); }
  bool is_in_range() const;
  /// Fails, naming the figure, unless it is.
  void validate() const;
  void read(const Json& given) const;
  /// To the digits that a measurement has.
  Json written() const;
};

/// Fails unless the text is one JSON object, with no key twice in any of its objects.
Json parse_object(std::string_view text);
std::string text_of(const Json& value, int indent = -1);
/// Both fail, naming the key, for a value of another type.
std::string read_text(std::string_view key, const Json& value);
bool read_flag(std::string_view key, const Json& value);

}  // namespace actorflow::figures
