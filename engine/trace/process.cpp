#include "engine/trace/process.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "engine/collective/launcher.hpp"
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

}  // namespace

ProcessRecord describe_process(int threads) {
  const std::chrono::nanoseconds wall = std::chrono::system_clock::now().time_since_epoch();
  const int64_t clock_offset = wall.count() - now_ns();
  const World world = mpi_world().value_or(World{});
  return {.threads = threads,
          .rank = world.rank,
          .world = world.size,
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
