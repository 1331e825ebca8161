#include "engine/files/notes.hpp"

#include <csignal>
#include <cstdio>
#include <string>

namespace actorflow {

void print_note(std::string_view line) {
  const std::string text = std::string(line) + '\n';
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

}  // namespace actorflow
