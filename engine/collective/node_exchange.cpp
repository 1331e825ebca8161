#include "engine/collective/node_exchange.hpp"

#include <algorithm>
#include <utility>

#include "engine/check.hpp"
#include "engine/mesh/rank.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {

CollectiveGroup group_of(const Node& node, const Rank& rank) {
  std::vector<int> members = rank.layout.members(group_named(node.attributes.text("group")), rank.index);
  if (node.attributes.has("stages")) {
    const std::vector<int> all = std::exchange(members, {});
    for (int64_t stage : node.attributes.integers("stages")) members.push_back(all.at(stage));
  }
  check(
      std::ssize(members) == node.attributes.integer("size") && std::ranges::count(members, rank.index) == 1,
      "{} is for a group of {}, but rank {} has the group {}", node, node.attributes.integer("size"),
      rank.index, members);
  return {collective_of_operator(node.op).value(), node.attributes.text("key", node.name),
          std::move(members)};
}

void fill_exchange(Exchange& exchange, const Call& call) {
  if (call.node().op == "AllGatherParameter") {
    exchange.inputs = {call.input(1)};
  } else if (!has_trait(call.node(), Trait::receives)) {
    for (const Tensor* input : call.inputs()) exchange.inputs.push_back(*input);
  }
  for (const Tensor* output : call.outputs()) exchange.outputs.push_back(*output);
}

}  // namespace actorflow
