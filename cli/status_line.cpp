#include "cli/status_line.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <condition_variable>

#include "engine/files/notes.hpp"

namespace actorflow::cli {

StatusLine::StatusLine(std::function<std::string()> describe) {
  if (isatty(STDERR_FILENO) == 0) return;
  thread_ = std::jthread([describe = std::move(describe)](const std::stop_token& stop) {
    using namespace std::chrono_literals;
    const auto start = std::chrono::steady_clock::now();
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleep;
    while (!sleep.wait_for(lock, stop, 500ms, [&] { return stop.stop_requested(); })) {
      const int64_t seconds = (std::chrono::steady_clock::now() - start) / 1s;
      show_status(fmt::format("{}  {}:{:02}", describe(), seconds / 60, seconds % 60));
    }
    show_status("");
  });
}

}  // namespace actorflow::cli
