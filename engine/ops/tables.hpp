// The tables that classical models and text operators keep in their attributes.
#pragma once

#include <unordered_map>

#include "engine/graph/attributes.hpp"

namespace actorflow {

/// The names that one attribute has for its several dtypes, such as `keys_strings` and `keys_int64s`.
using TableNames = std::initializer_list<std::string_view>;

/// The first of the attributes that is there and not empty, as a list. Fails if none is there, unless there
/// is a fallback.
Tensor table(const Attributes& attributes, TableNames names, const Tensor& fallback = {});
/// These two copy nothing, so shape rules use them. The size is 0 where none is there.
DType table_dtype(const Attributes& attributes, TableNames names);
int64_t table_size(const Attributes& attributes, TableNames names);

/// A table of floats, which is empty where the attribute is missing.
std::vector<float> float_table(const Attributes& attributes, std::string_view name);

/// Finds values in a list of numbers or of strings. NaN finds NaN, and of equal keys the last is found.
class Dictionary {
 public:
  explicit Dictionary(Tensor keys);

  /// The place of each element among the keys, or `size()` where it is not one of them.
  Integers places_of(const Tensor& values) const;
  int64_t size() const { return keys_.count(); }

 private:
  Tensor keys_;
  std::unordered_map<std::string_view, int64_t> strings_;
  std::unordered_map<int64_t, int64_t> numbers_;
};

}  // namespace actorflow
