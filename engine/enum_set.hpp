#pragma once

#include <cstdint>
#include <initializer_list>

namespace actorflow {

/// A set of the values of an enumeration that has at most 64. It can be a template argument.
template <class Enum>
struct EnumSet {
  uint64_t bits = 0;

  constexpr EnumSet() = default;
  constexpr EnumSet(std::initializer_list<Enum> values) {
    for (Enum value : values) bits |= uint64_t{1} << static_cast<unsigned>(value);
  }
  constexpr bool contains(Enum value) const { return (bits >> static_cast<unsigned>(value) & 1U) != 0; }
  constexpr EnumSet operator|(EnumSet other) const {
    other.bits |= bits;
    return other;
  }
};

}  // namespace actorflow
