#include "engine/graph/node_pattern.hpp"

#include <re2/re2.h>

#include "engine/check.hpp"
#include "engine/graph/module_path.hpp"
#include "engine/spelling.hpp"

namespace actorflow {

NodePattern::NodePattern(const std::string& text) : text_(text) {
  constexpr std::string_view opening = "name-regex(";
  if (!text.starts_with(opening) || !text.ends_with(')')) return;
  regex_ =
      std::make_shared<const RE2>(text.substr(opening.size(), text.size() - opening.size() - 1), RE2::Quiet);
  check(regex_->ok(), R"("{}" is not a regular expression: {})", text, regex_->error());
}

bool NodePattern::matches(const Node& node) const {
  if (regex_)
    return RE2::FullMatch(node.name, *regex_) ||
           (!node.module.empty() && RE2::FullMatch(node.module, *regex_));
  return !text_.empty() && (lower_case(node.op).find(lower_case(text_)) != std::string::npos ||
                            module_matches(text_, node.module));
}

}  // namespace actorflow
