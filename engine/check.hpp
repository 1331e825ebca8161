#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "engine/error.hpp"

namespace actorflow {

/// A type that messages show through its `to_string`. Unlike with `format_as`, it is not quoted inside a
/// list.
template <class T>
concept ShownBare = T::is_shown_bare;

}  // namespace actorflow

template <actorflow::ShownBare T>
struct fmt::formatter<T> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(const T& value, format_context& context) {
    return format_to(context.out(), "{}", to_string(value));
  }
};

namespace actorflow {

/// Throws `Kind` with a formatted message.
template <class Kind = Error, class... Args>
[[noreturn, gnu::cold]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Kind(fmt::vformat(format.get(), fmt::make_format_args(args...)));
}

/// Throws `Kind` unless the condition holds. The message is only formatted on failure.
template <class Kind = Error, class... Args>
void check(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) [[unlikely]]
    fail<Kind>(format, std::forward<Args>(args)...);
}

/// Runs `action`. If it throws, the error is thrown again with `context()` in front of its message.
template <class Context, class Action>
decltype(auto) in_context(Context&& context, Action&& action) {
  try {
    return action();
  } catch (const Cancelled&) {
    throw;
  } catch (const Unsupported& error) {
    fail<Unsupported>("{}: {}", context(), error.what());
  } catch (const std::exception& error) {
    fail("{}: {}", context(), error.what());
  }
}

}  // namespace actorflow
