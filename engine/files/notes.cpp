#include "engine/files/notes.hpp"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <string>

namespace actorflow {
namespace {

// The cursor waits at the start of the status, so this clears all of it.
constexpr const char* erase_rest_of_line = "\x1b[K";
std::atomic<bool> has_status = false;

void write_to_stderr(const std::string& text) {
  // The program may have left SIGPIPE fatal, so this thread holds it back and then discards it.
  sigset_t broken_pipe, before;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  const timespec at_once = {};
  if (std::fwrite(text.data(), 1, text.size(), stderr) != text.size())
    sigtimedwait(&broken_pipe, nullptr, &at_once);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

void print_note(std::string_view line) {
  write_to_stderr((has_status.exchange(false) ? erase_rest_of_line : "") + std::string(line) + '\n');
}

void show_status(std::string_view line) {
  if (has_status.exchange(!line.empty()) || !line.empty())
    write_to_stderr(std::string(line) + erase_rest_of_line + '\r');
}

}  // namespace actorflow
