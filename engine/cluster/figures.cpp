#include "engine/cluster/figures.hpp"

#include <cmath>
#include <set>

#include "engine/check.hpp"

namespace actorflow::figures {

bool Figure::is_in_range() const {
  return *value >= range.least && *value <= range.most && (!range.is_whole || *value == std::trunc(*value));
}

void Figure::validate() const {
  check(is_in_range(), "{} is {}, but must be a {} from {:g} to {:g}", name, *value,
        range.is_whole ? "whole number" : "number", range.least, range.most);
}

void Figure::read(const Json& given) const {
  check(given.is_number(), "{} is {}, but must be a number", name, text_of(given));
  *value = given;
}

Json Figure::written() const { return Json::parse(fmt::format("{:.5g}", *value)); }

Json parse_object(std::string_view text) {
  constexpr int max_depth = 16;
  std::vector<std::set<std::string>> open_objects;
  Json root = Json::parse(text, [&](int depth, Json::parse_event_t event, Json& parsed) {
    check(depth <= max_depth, "it is nested too deeply");
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key)
      check(open_objects.back().insert(parsed).second, "the key {} is given twice", text_of(parsed));
    return true;
  });
  check(root.is_object(), "it must hold one JSON object");
  return root;
}

std::string text_of(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string read_text(std::string_view key, const Json& value) {
  check(value.is_string(), "{} is {}, but must be a string", key, text_of(value));
  return value;
}

bool read_flag(std::string_view key, const Json& value) {
  check(value.is_boolean(), "{} is {}, but must be true or false", key, text_of(value));
  return value;
}

}  // namespace actorflow::figures
