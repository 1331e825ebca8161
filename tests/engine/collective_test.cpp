#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <deque>
#include <list>

#include "engine/collective/local_transport.hpp"
#include "engine/collective/rendezvous.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr int ranks = 3;

// Messages in memory, by sender, receiver and tag.
using Post = std::map<std::tuple<int, int, int>, std::deque<std::string>>;

class MemoryLink final : public ProcessLink {
 public:
  MemoryLink(Post& post, int rank) : post_(post), rank_(rank) {}

  Request send(std::span<const std::byte> bytes, int to, int tag) override {
    post_[{rank_, to, tag}].emplace_back(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return nullptr;
  }

  Request receive(std::span<std::byte> bytes, int from, int tag) override {
    return &waits_.emplace_back(bytes, from, tag);
  }

  bool is_done(Request request) override {
    for (Wait& wait : waits_) {
      auto& queue = post_[{wait.from, rank_, wait.tag}];
      if (wait.is_over || queue.empty()) continue;
      REQUIRE(queue.front().size() == wait.bytes.size());
      std::ranges::copy(std::as_bytes(std::span(queue.front())), wait.bytes.begin());
      queue.pop_front();
      wait.is_over = true;
    }
    return request == nullptr || static_cast<Wait*>(request)->is_over;
  }

  std::optional<Note> next_note() override {
    for (int from = 0; from < ranks; ++from) {
      auto& queue = post_[{from, rank_, 0}];
      if (queue.empty()) continue;
      Note note{from, queue.front()};
      queue.pop_front();
      return note;
    }
    return std::nullopt;
  }

 private:
  struct Wait {
    std::span<std::byte> bytes;
    int from, tag;
    bool is_over = false;
  };
  Post& post_;
  int rank_;
  std::list<Wait> waits_;
};

// Runs the exchanges, last first, and returns how each ended: "done", its error, or nothing.
std::vector<std::string> carry(std::vector<Exchange> exchanges, bool between_processes) {
  std::vector<std::string> ends(exchanges.size());
  Post post;
  LocalTransport local;
  std::deque<MemoryLink> links;
  std::deque<Rendezvous> rendezvouses;
  for (int rank = 0; rank < ranks; ++rank) rendezvouses.emplace_back(links.emplace_back(post, rank));
  for (size_t index = exchanges.size(); index-- > 0;) {
    Exchange& exchange = exchanges[index];
    exchange.done = [&end = ends[index]](const std::exception_ptr& error) {
      try {
        if (error) std::rethrow_exception(error);
        end = "done";
      } catch (const Error& cause) {
        end = cause.what();
      }
    };
    if (between_processes) {
      rendezvouses[exchange.rank].start(0, exchange);
    } else {
      local.start(exchange);
    }
  }
  for (int round = 0; round < 5 * ranks; ++round) rendezvouses[round % ranks].poll();
  local.expire(0);
  for (Rendezvous& rendezvous : rendezvouses) rendezvous.expire(0);
  return ends;
}

// Rank r gives 10r, 10r + 1 and so on.
std::vector<Exchange> all_ranks(CollectiveKind kind, int64_t given, int64_t taken) {
  const auto group = std::make_shared<const CollectiveGroup>(kind, "x", std::vector{0, 1, 2});
  std::vector<Exchange> exchanges;
  for (int rank = 0; rank < ranks; ++rank) {
    const Tensor input(DType::float32, {given});
    for (int64_t i = 0; i < given; ++i) input.data<float>()[i] = static_cast<float>(10L * rank + i);
    exchanges.push_back({group, rank, 0, 0, {input}, {noise({taken})}});
  }
  return exchanges;
}

TEST_CASE("each collective gives the same in one process and between processes") {
  struct Case {
    CollectiveKind kind;
    int64_t given;
    std::vector<std::vector<float>> expected;
  };
  const bool between_processes = GENERATE(false, true);
  for (const auto& [kind, given, expected] : std::vector<Case>{
           {CollectiveKind::all_reduce, 4, {ranks, {30, 33, 36, 39}}},
           {CollectiveKind::all_reduce, 1, {ranks, {30}}},
           {CollectiveKind::reduce_scatter, 4, {{30, 33}, {36, 39}, {0, 0}}},
           {CollectiveKind::all_gather, 2, {ranks, {0, 1, 10, 11, 20, 21}}},
           {CollectiveKind::all_gather, 2, {ranks, {0, 1, 10}}},
           {CollectiveKind::all_to_all, 3, {{0, 10, 20}, {1, 11, 21}, {2, 12, 22}}},
           {CollectiveKind::broadcast, 2, {ranks, {0, 1}}},
       }) {
    CAPTURE(between_processes, format_as(kind), given);
    const auto exchanges = all_ranks(kind, given, std::ssize(expected[0]));
    CHECK(carry(exchanges, between_processes) == std::vector<std::string>(ranks, "done"));
    for (int rank = 0; rank < ranks; ++rank)
      check_close(exchanges[rank].outputs[0], Tensor::list(expected[rank]), 0);
  }
}

TEST_CASE("a collective that cannot finish says who waits for whom") {
  const bool between_processes = GENERATE(false, true);
  auto exchanges = all_ranks(CollectiveKind::all_reduce, 4, 4);
  std::string message;
  SECTION("sizes differ") {
    exchanges[2] = all_ranks(CollectiveKind::all_reduce, 5, 5)[2];
    message = "rank 0 waits with all-reduce float32[4], and rank 2 with all-reduce float32[5]";
  }
  SECTION("patterns differ") {
    exchanges[1] = all_ranks(CollectiveKind::broadcast, 4, 4)[1];
    message = "rank 1 with broadcast";
  }
  SECTION("a rank has failed") {
    exchanges[1].error = std::make_exception_ptr(Error("it broke"));
    message = "rank 1: it broke; that left ranks 0, 2 waiting for rank 1 in all-reduce 'x'";
  }
  SECTION("a rank never comes") {
    exchanges.pop_back();
    message = "ranks 0, 1 waited over 0 s for rank 2 in all-reduce 'x'";
  }
  for (const std::string& end : carry(exchanges, between_processes))
    CHECK_THAT(end, ContainsSubstring(message));
}

TEST_CASE("a process that falls silent is waited for once, whether or not it had come") {
  const bool had_come = GENERATE(false, true);
  Post post;
  MemoryLink own_link(post, 0), silent_link(post, 1);
  Rendezvous own(own_link), silent(silent_link);
  const auto group =
      std::make_shared<const CollectiveGroup>(CollectiveKind::all_reduce, "x", std::vector{0, 1});
  std::vector<std::exception_ptr> ends;
  const auto exchange = [&](int rank, uint64_t step) {
    return Exchange{.group = group,
                    .rank = rank,
                    .step = step,
                    .inputs = {noise({4})},
                    .outputs = {noise({4})},
                    .done = [&](const std::exception_ptr& error) { ends.push_back(error); }};
  };
  if (had_come) silent.start(0, exchange(1, 0));
  own.start(0, exchange(0, 0));
  own.poll();
  own.expire(1000);
  CHECK(ends.empty());

  own.expire(0);
  own.start(0, exchange(0, 1));
  own.poll();
  REQUIRE(ends.size() == 2);
  for (const std::exception_ptr& end : ends)
    CHECK_THROWS_WITH(std::rethrow_exception(end), ContainsSubstring("rank 0 waited over 0 s for rank 1"));
}

}  // namespace
}  // namespace actorflow::test
