#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <thread>

#include "engine/dump/manifest.hpp"
#include "engine/files/output.hpp"
#include "engine/threads/pool.hpp"
#include "harness/scratch_folder.hpp"
#include "harness/small_models.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

struct DumpFixture {
  fs::path graph() const { return folder / "dump/rank_0/net/0"; }
  fs::path iteration(int number) const { return graph() / std::to_string(number); }

  Model load(const GraphBuilder& builder) const {
    return engine.load(builder, {.dump = std::make_shared<DumpOptions>(options)});
  }

  std::set<std::string> folders() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(graph())) names.insert(entry.path().filename());
    return names;
  }

  Tensor dumped(int number, const std::string& node) const {
    const auto records = read_manifest(iteration(number)).records;
    const auto found = std::ranges::find(records.rbegin(), records.rend(), node,
                                         [](const Record& record) { return record.port->node; });
    REQUIRE(found != records.rend());
    return read_npy(iteration(number) / found->file);
  }

  ScratchFolder folder;
  Engine engine{{.threads = 2}};
  DumpOptions options{.path = folder / "dump", .net_name = "net"};
};

// A chain of nodes that do not fuse.
GraphBuilder chain(int length, const std::function<void(const Call&)>& hook = [](const Call&) {}) {
  GraphBuilder b;
  Wire wire = b.input("x", DType::float32, {1024});
  for (int index = 0; index < length; ++index) wire = hooked(b, wire, hook, "link" + std::to_string(index));
  b.output("y", wire);
  return b;
}

const Inputs chain_inputs{{"x", noise({1024})}};

}  // namespace

TEST_CASE_METHOD(DumpFixture, "dumping changes no bits") {
  options.interior = true;
  options.ports = DumpPorts::both;
  options.saved_data = SavedData::full;
  options.budget_bytes = 1;
  for (const auto& make : {small_cnn, small_mlp, small_transformer}) {
    const Model plain = engine.load(make()), watched = load(make());
    const Inputs inputs = plain.with_random_inputs();
    std::vector<std::future<Result>> runs(4);
    for (auto& run : runs) run = watched.submit(inputs);
    for (auto& run : runs) CHECK(identical(run.get()["y"], plain.run(inputs)["y"]));
    CHECK(watched.dot() == plain.dot());
  }
  CHECK_NOTHROW(engine.flush());
}

TEST_CASE_METHOD(DumpFixture, "dump actors write one iteration during the next") {
  // The first file is not finished until the second run has begun, and that run waits inside its node.
  Latch second_began, file_finished, writing;
  std::atomic<bool> is_first = true;
  options.constants = false;
  options.on_file = [&](const fs::path&) {
    if (!is_first.exchange(false)) return;
    writing.open();
    second_began.wait();
    file_finished.open();
  };
  const Model model = load(chain(1, [&](const Call& call) {
    if (call.run_context().step == 0) return;
    second_began.open();
    file_finished.wait();
  }));
  engine.start_trace(folder / "trace");
  model.run(chain_inputs);
  writing.wait();
  model.run(chain_inputs);
  model.flush();
  engine.stop_trace();

  const Trace trace = read_trace(folder / "trace");
  const auto any = [&](const auto& holds) { return std::ranges::any_of(trace.messages, holds); };
  CHECK(any([&](const MessageRecord& write) {
    return write.kind == MessageKind::dump && trace.actors.at(write.receiver).role == ActorRole::dump &&
           write.step == 0 && write.run != 0 && write.bytes > 0 && any([&](const MessageRecord& data) {
             return data.kind == MessageKind::data && data.step == 1 && data.started < write.finished &&
                    write.started < data.finished;
           });
  }));
}

TEST_CASE_METHOD(DumpFixture, "dumping to a slow disk holds the run back and drops nothing") {
  constexpr int length = 20, runs = 3, tensors_in_budget = 4;
  std::atomic<int> fired = 0, written = 0, furthest_ahead = 0;
  options.budget_bytes = tensors_in_budget * 4096;
  options.on_file = [&](const fs::path& file) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    if (file.string().find(".link") != std::string::npos) ++written;
  };
  const Model model = load(chain(
      length, [&](const Call&) { furthest_ahead = std::max(furthest_ahead.load(), ++fired - written); }));
  for (int run = 0; run < runs; ++run) model.run(chain_inputs);
  model.flush();
  CHECK(written == length * runs);
  CHECK(furthest_ahead <= tensors_in_budget + 1);
}

TEST_CASE("dumping with no budget left blocks no worker") {
  const ScratchFolder folder;
  const Engine engine({.threads = 1});
  Latch writing, disk_is_back;
  const Model stuck = engine.load(chain(3)), other = engine.load(chain(3));
  stuck.start_dump({.path = folder.path(), .budget_bytes = 1, .on_file = [&](const fs::path&) {
                      writing.open();
                      disk_is_back.wait();
                    }});
  auto run = stuck.submit(chain_inputs);
  writing.wait();
  check_close(other.run(chain_inputs)["y"], chain_inputs.at("x"));
  CHECK(run.wait_for(std::chrono::seconds(0)) == std::future_status::timeout);
  disk_is_back.open();
  check_close(run.get()["y"], chain_inputs.at("x"));
  engine.flush();
}

TEST_CASE_METHOD(DumpFixture, "dumping is switched on and off in a live model") {
  const Model model = engine.load(chain(2));
  model.run(chain_inputs);
  model.start_dump(options);
  model.run(chain_inputs);
  model.stop_dump();
  model.run(chain_inputs);
  options.nodes = DumpNodes::marked;
  options.marked = {"link0"};
  model.start_dump(options);
  model.run(chain_inputs);
  model.mark_for_dump({"link1"});
  model.run(chain_inputs);
  model.flush();
  CHECK(folders() == std::set<std::string>{"1", "3", "4"});
  CHECK(read_manifest(iteration(3)).records.size() == 1);
  CHECK(read_manifest(iteration(4)).records.size() == 2);
}

TEST_CASE_METHOD(DumpFixture,
                 "dumps hold a variable after its update, and an offline graph numbers them by run") {
  GraphBuilder b;
  const Wire total = b.variable("total", floats({1}, {0}));
  b.output("y", b.assign(total, b.op("Add", {total, b.input("x", DType::float32, {1})})));
  options.is_synchronous = true;
  options.initial_iteration = 10;
  const Model model = engine.load(
      b, {.graph_options = {{"ge.runFlag", "0"}}, .dump = std::make_shared<DumpOptions>(options)});
  for (int run = 1; run <= 2; ++run) {
    model.run({{"x", floats({1}, {2})}});
    check_close(dumped(9 + run, "total"), floats({1}, {2.F * run}));
  }
}

TEST_CASE_METHOD(DumpFixture,
                 "dump failures are reported by the run that waits, or else by the next run or flush") {
  const auto block = [&](int number) { write_whole_file(iteration(number), "in the way"); };
  const auto names = [&](int number) { return ContainsSubstring(iteration(number).string()); };
  const Model model = load(chain(1));
  block(0);
  model.run(chain_inputs);
  CHECK_THROWS_WITH(engine.flush(), names(0));

  options.is_synchronous = true;
  model.start_dump(options);
  block(1);
  CHECK_THROWS_WITH(model.run(chain_inputs), names(1));
  CHECK(model.run(chain_inputs).global_step == 2);

  options.is_synchronous = false;
  options.budget_bytes = 1;  // So that the write has failed by the time that its run ends.
  model.start_dump(options);
  block(3);
  model.run(chain_inputs);
  CHECK_THROWS_WITH(model.run(chain_inputs), names(3));
}

TEST_CASE_METHOD(DumpFixture, "dumps are finished for a model that is gone") {
  load(chain(5)).run(chain_inputs);
  engine.flush();
  check_close(dumped(0, "x"), chain_inputs.at("x"));
}

}  // namespace actorflow::test
