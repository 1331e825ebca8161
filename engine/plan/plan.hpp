#pragma once

#include "engine/graph/graph.hpp"
#include "engine/kernels/variables.hpp"
#include "engine/plan/greedy.hpp"

namespace actorflow {

struct Placement;

/// What negotiation settled on.
struct Agreement {
  CandidateTable candidates;
  Choices choices;
  Cost cost = 0, greedy_cost = 0;
  /// Whether no plan is cheaper. False if a cost table passed the cap, or the greedy plan was asked for.
  bool is_optimal = true;
  int64_t largest_table = 0;
};

/// What a node needs in order to fire.
struct Step {
  Bind bind;
  /// How many messages it waits for, and whom it tells when it is done. A control edge has no port.
  int32_t waits = 0;
  std::vector<Use> successors;
  /// It computes only after the last micro-batch of a training step.
  bool is_once_a_step = false;
  /// The inputs that it changes, each with the name of the parameter that it stands for.
  std::vector<std::pair<size_t, std::string>> writes;
};

/// Which tensors share memory. Sizes come later, with the real shapes.
struct MemoryPlan {
  /// By value: its slot in a lane's arena, or `absent` where its memory comes from elsewhere.
  std::vector<int32_t> slots;
  int32_t slot_count = 0;
};

/// A model, ready to run. The planning stages fill it in, and after them its lanes share it unchanged.
struct Plan {
  PlanOptions options;
  Graph graph;
  std::shared_ptr<Variables> variables = std::make_shared<Variables>();
  Agreement agreement;
  std::vector<NodeId> order;
  /// By node.
  std::vector<Step> steps;
  MemoryPlan memory;
  /// How the ranks share the work (engine/plan/placement.hpp). Null outside training.
  std::shared_ptr<const Placement> placement;

  const Candidate& kernel(NodeId id) const { return agreement.candidates[id]->usable[agreement.choices[id]]; }
};

// The stages after negotiation, in order.

/// Replaces the fused nodes that chose their members. Returns whether any did, and negotiation must be run
/// again.
bool expand_unfused(Plan& plan);
/// Converts each constant to the forms that its consumers want, and adds a node wherever the ends of an edge
/// differ.
void insert_conversions(Plan& plan);
/// Makes every node follow the input node and precede the output node, and fixes an order.
void order_nodes(Plan& plan);
/// Lets two tensors share a slot only where the graph orders all readers of one before the writer of the
/// other.
void plan_memory(Plan& plan);
/// Prepares the kernels, and works out who tells whom.
void prepare_steps(Plan& plan);

}  // namespace actorflow
