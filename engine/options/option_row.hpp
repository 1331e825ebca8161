// A table of options is a function that calls `row(field, OptionRow)` for each of them. The command line,
// Python, the range check, the ranks' check and checkpoints each pass a `row` of their own.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <string_view>

namespace actorflow {

/// The numbers that an option takes.
struct OptionRange {
  bool (*contains)(double) = nullptr;
  /// Completes "it must be".
  std::string_view text;
};

namespace option_ranges {
inline constexpr OptionRange from_zero{[](double x) { return std::isfinite(x) && x >= 0; },
                                       "a finite number from 0"};
inline constexpr OptionRange above_zero{[](double x) { return std::isfinite(x) && x > 0; },
                                        "a finite number above 0"};
inline constexpr OptionRange above_zero_or_infinite{[](double x) { return x > 0; }, "positive"};
inline constexpr OptionRange below_one{[](double x) { return x >= 0 && x < 1; }, "in [0, 1)"};
}  // namespace option_ranges

/// What an option changes in a training job.
enum class OptionEffect : uint8_t {
  /// Nothing that another process or a later run relies on.
  none,
  /// What the ranks exchange, so the processes of a job must agree on it.
  communication,
  /// What is computed from a batch. The processes must agree on it, and checkpoints record it.
  results,
};

/// All that is said about one option. Its type and its default are those of its field.
struct OptionRow {
  /// In Python.
  std::string_view keyword;
  /// On the command line. Empty for an option that is not there, or that is spelled another way there.
  std::string_view flag;
  std::string_view help;
  /// How the help shows the value, where that is not `N`, `X` or the choices.
  std::string_view form;
  /// For an enumeration: its names, in order.
  std::span<const std::string_view> choices;
  OptionRange range;
  OptionEffect effect = OptionEffect::none;
  /// In messages and checkpoints, where that is not the keyword. Rows that share it are recorded together.
  std::string_view label;

  std::string_view name() const { return label.empty() ? keyword : label; }
};

}  // namespace actorflow
