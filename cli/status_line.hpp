#pragma once

#include <functional>
#include <string>
#include <thread>

namespace actorflow::cli {

/// For its lifetime, a line on standard error says what the command is doing and for how long it has. It
/// appears only on a terminal, only after half a second, and leaves nothing behind.
class StatusLine {
 public:
  /// `describe` is called on another thread.
  explicit StatusLine(std::function<std::string()> describe);

 private:
  std::jthread thread_;
};

auto with_status(const std::string& text, const auto& action) {
  const StatusLine status([&] { return text; });
  return action();
}

}  // namespace actorflow::cli
