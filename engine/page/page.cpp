#include "engine/page/page.hpp"

#include <re2/re2.h>

namespace actorflow {

std::string filled_page(std::string_view page, std::string json) {
  constexpr std::string_view data_mark = "{{data}}";
  // A name must not be able to end the script element that holds it.
  RE2::GlobalReplace(&json, "<", R"(\\u003c)");
  const size_t mark = page.find(data_mark);
  json.insert(0, page.substr(0, mark));
  json.append(page.substr(mark + data_mark.size()));
  return json;
}

}  // namespace actorflow
