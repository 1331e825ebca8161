// What the system allows this process: cores and threads.
#pragma once

namespace actorflow {

/// The cores that the process's affinity allows.
int affinity_cores();
/// Lets this thread run on all of those, whichever its creator was pinned to.
void use_cores_of_process();

/// The cores that a container's CPU quota pays for, or INT_MAX.
int quota_cores();

/// This process's part of the cores, where a launcher has started so many processes on the host. Those that
/// may run on the same cores divide them, whether a cpuset or the launcher drew the line.
int share_of_cores(int processes);

/// Fails unless so many more threads can run at once. Libraries that start threads abort where they cannot.
void check_threads_can_start(int count);

}  // namespace actorflow
