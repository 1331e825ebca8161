#include <catch2/catch_test_macros.hpp>

#include "api/actorflow.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/tensor/paged_cache.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {

TEST_CASE("a paged cache moves only when it is full, or would lose tokens") {
  for (const CacheKind kind : {CacheKind::keys, CacheKind::values}) {
    const Tensor prompt = noise({2, 3, 70, 5});
    const Tensor first = paged_copy(prompt, kind);
    CHECK(identical(convert(first, {}), prompt));
    CHECK(extended(first, 71, {71, 71}, 1).bytes() == first.bytes());
    CHECK(extended(first, 71, {71, 70}, 1).bytes() != first.bytes());

    Tensor cache = first;
    int moves = 0;
    for (int64_t length = 71; length <= 4000; ++length) {
      const Tensor longer = extended(cache, length, {length, length}, 1);
      moves += static_cast<int>(longer.bytes() != cache.bytes());
      cache = longer;
    }
    CHECK(moves < 10);
    CHECK(identical(convert(shortened(cache, 70), {}), prompt));
  }
}

TEST_CASE("an attention with a cache matches its portable kernel, and has the same bits in pages",
          "[kernels]") {
  const Engine engine({.threads = 2});
  for (const int64_t size : {5, 64, 80}) {
    GraphBuilder b;
    const Wire q = b.input("q", DType::float32, {1, 6, any_size, size});
    const auto cache = [&](const char* name) {
      return b.input(name, DType::float32, {1, 2, any_size, size});
    };
    const auto results =
        b.op_with_outputs(3, "Attention", {q, cache("k"), cache("v"), {}, cache("past_k"), cache("past_v")},
                          {{"is_causal", 1}});
    for (size_t port = 0; const char* name : {"y", "present_k", "present_v"}) b.output(name, results[port++]);
    const Model fused = engine.load(b),
                portable = engine.load(b, {.disabled_passes = {"fuse-cached-attention"}});
    const StatefulModel state = fused.stateful({{"present_k", "past_k"}, {"present_v", "past_v"}});
    state.reset({{"past_k", noise({1, 2, 3, size}, 1)}, {"past_v", noise({1, 2, 3, size}, 2)}});
    for (const int64_t tokens : {300, 1, 2, 9}) {
      const Inputs fresh{{"q", noise({1, 6, tokens, size}, 3 + tokens)},
                         {"k", noise({1, 2, tokens, size}, 4 + tokens)},
                         {"v", noise({1, 2, tokens, size}, 5 + tokens)}};
      Inputs all = state.carried();
      all.insert(fresh.begin(), fresh.end());
      const Tensor y = state.run(fresh)["y"];
      CHECK(identical(y, fused.run(all)["y"]));
      CHECK(relative_error(y, portable.run(all)["y"]) < 1e-5);
    }
  }
}

TEST_CASE("a stateful model carries an output to the next run, and a copy goes its own way") {
  GraphBuilder b;
  const Wire sum = b.op("Add", {b.input("total", DType::float32, {1}), b.input("x", DType::float32, {1})});
  b.output("next", sum);
  b.output("y", b.op("Neg", {sum}));
  const StatefulModel state = Engine({.threads = 1}).load(b).stateful({{"next", "total"}});
  const Inputs inputs{{"x", floats({1}, {2})}};
  CHECK(identical(state.run(inputs)["y"], floats({1}, {-2})));
  const StatefulModel other = state.copy();
  CHECK(state.run(inputs, {.outputs = Texts{}}).outputs.empty());
  CHECK(identical(state.run(inputs)["y"], floats({1}, {-6})));
  CHECK(identical(other.run(inputs)["y"], floats({1}, {-4})));
}

}  // namespace actorflow::test
