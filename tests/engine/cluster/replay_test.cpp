#include "engine/cluster/replay.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace actorflow {
namespace {

using Catch::Matchers::ContainsSubstring;
using Times = std::vector<double>;

TEST_CASE("replay: a task waits for the latest of its dependencies") {
  Replay replay;
  const TaskId slow = replay.add_task({5}), quick = replay.add_task({1}), last = replay.add_task({2});
  replay.add_dependency(no_task, quick, 3);
  replay.add_dependency(slow, last);
  replay.add_dependency(quick, last, 4);
  const Timeline timeline = replay.run();
  CHECK(timeline.start == Times{0, 3, 8});
  CHECK(timeline.length == 10);
  CHECK(timeline.cause == std::vector{no_task, no_task, quick});
}

TEST_CASE("replay: slots go to the waiting tasks by priority") {
  Replay replay;
  const ResourceId threads = replay.add_slots(2);
  for (const auto& [duration, priority] : {std::pair{4.0, 3}, {1.0, 1}, {2.0, 0}, {3.0, 1}})
    replay.add_task({duration, threads, priority});
  const Timeline timeline = replay.run();
  CHECK(timeline.start == Times{2, 0, 0, 1});
  CHECK(timeline.cause == std::vector{2, no_task, no_task, 1});
}

TEST_CASE("replay: tasks on a link share its speed for as long as they meet") {
  Replay replay;
  const ResourceId link = replay.add_shared();
  replay.add_task({4, link});
  replay.add_dependency(no_task, replay.add_task({1, link}), 1);
  replay.add_dependency(no_task, replay.add_task({2, link}), 10);
  CHECK(replay.run().finish == Times{5, 3, 12});
}

TEST_CASE("replay: a shared resource slows nothing up to its capacity") {
  Replay replay;
  const ResourceId link = replay.add_shared(2);
  for (double duration : {1, 1, 3, 3}) replay.add_task({duration, link});
  CHECK(replay.run().finish == Times{2, 2, 4, 4});
}

TEST_CASE("replay: a circle of dependencies is an error") {
  Replay replay;
  const TaskId a = replay.add_task({1}), b = replay.add_task({1});
  replay.add_dependency(a, b);
  replay.add_dependency(b, a);
  CHECK_THROWS_WITH(replay.run(), ContainsSubstring("in a circle"));
}

}  // namespace
}  // namespace actorflow
