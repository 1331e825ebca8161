#include "engine/threads/limits.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <future>
#include <iterator>
#include <thread>
#include <vector>

#include "engine/check.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

// Empty for a process that has ended.
cpu_set_t cores_of(pid_t process) {
  cpu_set_t cores{};
  sched_getaffinity(process, sizeof cores, &cores);
  return cores;
}

pid_t parent_of(pid_t process) {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  pid_t parent = 0;
  for (std::string word; status >> word && word != "PPid:";) {
  }
  status >> parent;
  return parent;
}

std::vector<pid_t> children_of(pid_t process) {
  std::vector<pid_t> children;
  std::error_code gone;
  for (const auto& thread :
       std::filesystem::directory_iterator(fmt::format("/proc/{}/task", process), gone)) {
    std::ifstream list(thread.path() / "children");
    children.insert(children.end(), std::istream_iterator<pid_t>(list), {});
  }
  return children;
}

// The launcher's children. A script or two may lie between it and this process.
std::vector<pid_t> launched_processes() {
  for (pid_t ancestor = getppid(); ancestor > 0; ancestor = parent_of(ancestor)) {
    if (auto children = children_of(ancestor); children.size() > 1) return children;
  }
  return {};
}

}  // namespace

int affinity_cores() {
  const cpu_set_t cores = cores_of(getpid());
  // The set is empty on a machine with more cores than it can hold.
  return CPU_COUNT(&cores) > 0 ? CPU_COUNT(&cores) : static_cast<int>(std::thread::hardware_concurrency());
}

void use_cores_of_process() {
  const cpu_set_t cores = cores_of(getpid());
  sched_setaffinity(0, sizeof cores, &cores);
}

int quota_cores() {
  double quota = 0, period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? static_cast<int>(std::ceil(quota / period)) : INT_MAX;
}

int share_of_cores(int processes) {
  const cpu_set_t own = cores_of(0);
  const auto is_elsewhere = [&](pid_t process) {
    cpu_set_t theirs = cores_of(process), common{};
    CPU_AND(&common, &own, &theirs);
    return CPU_COUNT(&theirs) > 0 && CPU_COUNT(&common) == 0;
  };
  // A process that cannot be seen counts as sharing, since too many threads cost more than too few.
  const auto elsewhere = processes > 1 ? std::ranges::count_if(launched_processes(), is_elsewhere) : 0;
  const int sharers = std::max(processes - static_cast<int>(elsewhere), 1);
  return std::max(std::min(available_cores() / sharers, quota_cores() / processes), 1);
}

void check_threads_can_start(int count) {
  std::vector<std::jthread> threads;
  std::promise<void> release;  // Its end lets them go, and comes before they are joined.
  const std::shared_future<void> is_released = release.get_future();
  try {
    while (std::ssize(threads) < count) {
      // A thread's first allocation reserves a heap for it, which counts against a limit on address space.
      threads.emplace_back(
          [is_released] { std::make_unique<std::shared_future<void>>(is_released)->wait(); });
    }
  } catch (const std::system_error& error) {
    fail(
        "cannot start {} more thread{}: {}; ask for fewer (--threads), or raise the limit on processes or "
        "memory",
        count, count == 1 ? "" : "s", error.code().message());
  }
}

}  // namespace actorflow
