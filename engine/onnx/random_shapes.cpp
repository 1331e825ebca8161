#include "engine/onnx/random_shapes.hpp"

#include <re2/re2.h>

#include <algorithm>

#include "engine/graph/dim.hpp"

namespace actorflow {
namespace {

// The sizes that are settled so far.
class SizeChoices {
 public:
  // An axis counts if the file left it open, though an option may have fixed it since.
  void note(const DeclaredPort& input, const Shape& shape) {
    if (!input.shape || input.shape->size() != shape.size()) return;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string& name = input.size_names[axis];
      if (shape[axis] < 0 || (name.empty() && (*input.shape)[axis] >= 0)) continue;
      if (std::ranges::min(shape) >= 0) by_axis_.emplace(axis, shape[axis]);
      if (!name.empty()) by_name_.emplace(name, shape[axis]);
    }
  }

  // A size with no settled name follows the same axis of a settled input, as a mask follows its tokens.
  int64_t choose(const std::string& name, size_t axis) {
    if (const auto named = by_name_.find(name); named != by_name_.end()) return named->second;
    const auto alike = by_axis_.find(axis);
    const int64_t size = sum(name).value_or(alike != by_axis_.end() ? alike->second : open_size(axis).size());
    if (!name.empty()) by_name_[name] = size;
    return size;
  }

 private:
  // Decoders' masks have sizes such as `past_sequence_length + 1`.
  std::optional<int64_t> sum(const std::string& name) const {
    static const RE2 addition(R"((.*\S)\s*\+\s*(\S+))");
    if (const auto named = by_name_.find(name); named != by_name_.end()) return named->second;
    if (int32_t number = 0; RE2::FullMatch(name, R"((\d+))", &number)) return number;
    std::string left, right;
    if (!RE2::FullMatch(name, addition, &left, &right)) return std::nullopt;
    const auto a = sum(left), b = sum(right);
    return a && b ? std::optional(*a + *b) : std::nullopt;
  }

  std::map<std::string, int64_t> by_name_;
  std::map<size_t, int64_t> by_axis_;
};

}  // namespace

std::map<std::string, Shape> agreeing_shapes(const std::vector<DeclaredPort>& inputs,
                                             std::map<std::string, Shape> given) {
  SizeChoices choices;
  std::vector<const DeclaredPort*> open;
  for (const DeclaredPort& input : inputs) {
    if (given.contains(input.name)) {
      choices.note(input, given[input.name]);
    } else if (input.shape) {
      open.push_back(&input);
      given[input.name] = *input.shape;
    }
  }
  for (const DeclaredPort* input : open) choices.note(*input, given[input->name]);
  // Sums come last, when their terms have sizes.
  for (const bool takes_sums : {false, true}) {
    for (const DeclaredPort* input : open) {
      for (size_t axis = 0; int64_t& size : given[input->name]) {
        const std::string& name = input->size_names[axis];
        if (size < 0 && (takes_sums || name.find('+') == std::string::npos))
          size = choices.choose(name, axis);
        ++axis;
      }
    }
  }
  return given;
}

}  // namespace actorflow
