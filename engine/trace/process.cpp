#include "engine/trace/process.hpp"

#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <fstream>

#include "engine/threads/clock.hpp"

namespace actorflow {
namespace {

std::string first_word(const char* path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) return value;
  }
  return {};
}

int number_in(std::initializer_list<const char*> names, int fallback) {
  const std::string text = first_variable(names);
  std::from_chars(text.data(), text.data() + text.size(), fallback);
  return fallback;
}

}  // namespace

ProcessRecord describe_process(int threads) {
  const std::chrono::nanoseconds wall = std::chrono::system_clock::now().time_since_epoch();
  const int64_t clock_offset = wall.count() - now_ns();
  return {.threads = threads,
          .rank = number_in({"OMPI_COMM_WORLD_RANK", "PMI_RANK"}, 0),
          .world = number_in({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}, 1),
          .job = first_variable({"PMIX_NAMESPACE", "PMI_KVSNAME"}),
          .clock = first_word("/proc/sys/kernel/random/boot_id"),
          .clock_offset = clock_offset};
}

int64_t resident_bytes() {
  int64_t mapped_pages = 0, resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

bool is_counter_steady() {
  static const bool is_steady =
      first_word("/sys/devices/system/clocksource/clocksource0/current_clocksource") == "tsc";
  return is_steady;
}

}  // namespace actorflow
