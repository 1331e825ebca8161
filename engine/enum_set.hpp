#pragma once

#include <cstdint>
#include <initializer_list>

namespace actorflow {

/// A set of the values of an enumeration. Values from 63 on count as one. It can be a template argument.
template <class Enum>
struct EnumSet {
  uint64_t bits = 0;

  constexpr EnumSet() = default;
  constexpr EnumSet(std::initializer_list<Enum> values) {
    for (Enum value : values) bits |= bit_of(value);
  }
  constexpr bool contains(Enum value) const { return (bits & bit_of(value)) != 0; }
  constexpr EnumSet operator|(EnumSet other) const {
    other.bits |= bits;
    return other;
  }

 private:
  static constexpr uint64_t bit_of(Enum value) {
    const auto index = static_cast<unsigned>(value);
    return uint64_t{1} << (index < 63 ? index : 63);
  }
};

}  // namespace actorflow
