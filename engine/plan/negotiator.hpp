#pragma once

#include <variant>

#include "engine/kernels/kernel.hpp"
#include "engine/plan/demand.hpp"
#include "engine/plan/elimination_order.hpp"

namespace actorflow {

/// A producer's reply to an `Offer`: how the consumer's candidates bear on the tensor between them.
struct Answer {
  CostTable table;
};

/// What a node tells the supervisor, which needs it to order the eliminations.
struct Report {
  NodeId node;
  std::shared_ptr<const Candidates> candidates;
  /// For each output that has consumers.
  std::vector<std::pair<ValueId, std::shared_ptr<const Demand>>> demands;
  /// Set if the node has no usable kernel. It reports all the same, so that one error can list all such
  /// nodes.
  std::exception_ptr refusal;
};

struct Schedule {
  std::shared_ptr<const EliminationOrder> order;
};

/// The least cost of all that was eliminated so far behind the sender, for the variable `to` to take into
/// account.
struct Costs {
  VariableId to;
  CostTable table;
};

/// The states that `to` needs in order to choose its own.
struct Decision {
  VariableId to;
  States states;
};

/// A node's last word.
struct Agreed {
  NodeId node;
  int32_t choice;
};

/// A node's variable has the node's id. A tensor's belongs to its producer.
inline VariableId variable_of(const Graph& graph, ValueId value) { return graph.node_limit() + value; }

/// One node's side of negotiation, with no actor in it: each call takes a message and returns those to send.
/// Messages may arrive in any order, and the outcome is the same.
class Negotiator {
 public:
  struct Letter {
    /// A node, or `absent` for the supervisor.
    NodeId to;
    std::variant<Offer, Answer, Report, Costs, Decision, Agreed> message;
  };
  using Letters = std::vector<Letter>;

  /// The graph must not change until every node has agreed.
  Negotiator(const Graph& graph, NodeId id) : graph_(graph), id_(id) {}

  /// Queries the node's kernels, and makes its offers.
  Letters begin(const QueryContext& context);
  /// The same with candidates that are given, as in the round that settles shardings.
  Letters begin(Candidates candidates);
  Letters receive(Offer offer);
  Letters receive(Answer answer);
  Letters receive(Schedule schedule);
  Letters receive(Costs costs);
  Letters receive(Decision decision);

 private:
  struct Variable {
    int32_t states = 0;
    /// Places in `tables_` of those that mention it.
    std::vector<size_t> tables;
    std::vector<CostTable> received;
    std::optional<Elimination> elimination;
    std::optional<int32_t> state;
  };

  Letters advance();
  void keep(CostTable table, std::initializer_list<VariableId> own);
  void answer_consumers();
  void take_turn_if_due(VariableId id);
  void decide(VariableId id, States states);
  NodeId owner(VariableId id) const;

  const Graph& graph_;
  NodeId id_;
  Letters outbox_;

  std::shared_ptr<const Candidates> candidates_;
  std::exception_ptr refusal_;
  int64_t offers_due_ = 0, answers_due_ = 0;
  std::map<ValueId, std::vector<Offer>> offers_;
  // Every table that mentions one of this node's variables.
  std::vector<CostTable> tables_;
  std::map<VariableId, Variable> variables_;
  std::shared_ptr<const EliminationOrder> order_;
  size_t decided_ = 0;
  bool has_reported_ = false, has_begun_turns_ = false;
};

}  // namespace actorflow
