#pragma once

#include <memory>

#include "engine/graph/node.hpp"

namespace re2 {
class RE2;
}

namespace actorflow {

/// What users type to pick nodes, where it is not one node's name: `name-regex(X)` for names and module
/// paths, a module, or a part of an operator's name in any case.
class NodePattern {
 public:
  /// Fails if X is not a regular expression.
  explicit NodePattern(const std::string& text);

  bool is_regex() const { return regex_ != nullptr; }
  bool matches(const Node& node) const;

 private:
  std::shared_ptr<const re2::RE2> regex_;
  std::string text_;
};

}  // namespace actorflow
