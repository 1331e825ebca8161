#pragma once

#include "engine/passes/passes.hpp"
#include "engine/train/batch_norm.hpp"
#include "harness/graphs.hpp"

namespace actorflow::test {

/// A graph's batch normalisations as one rank trains them.
inline void lower_batch_norms(TestGraph& test) {
  auto& graph =
      const_cast<Graph&>(test.graph());  // NOLINT(cppcoreguidelines-pro-type-const-cast): a builder cannot
  infer_facts(graph);
  lower_batch_norms(graph, {});
}

}  // namespace actorflow::test
