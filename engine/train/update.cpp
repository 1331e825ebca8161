#include "engine/train/update.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/mesh/parameters.hpp"
#include "engine/ops/inference.hpp"
#include "engine/train/forward_state.hpp"

namespace actorflow {
namespace {

class UpdateWriter {
 public:
  UpdateWriter(Graph& graph, const PlanOptions& options)
      : graph_(graph),
        options_(options),
        training_(*options.training),
        pieces_(training_.layout.shard_optimizer ? training_.layout.data() : 1) {}

  // Every stage adds its collectives in one order, so no two wait for each other.
  void write(std::vector<Move> gradients) {
    std::vector<Move> statistics = take_statistics();
    std::vector<ValueId> totals;
    for (ValueId output : graph_.outputs())
      totals.push_back(accumulate(output, input(step_inputs::presence, DType::float32)));
    totals = reduce("loss", Group::pipeline, reduce("loss", Group::data, totals));

    for (Move& move : gradients) move.by = add(name(move) + "/gradient", "Accumulate", {move.by})[0];
    reduce_shared(gradients);
    reduce_over_replicas(gradients);
    reduce_in_buckets("statistics", statistics, "AllReduce");

    const ValueId squares = needs_gradient_norm(options_) ? sum_of_squares(gradients) : absent;
    const auto scaling = add("gradient_factor", "GradientFactor",
                             {totals[0], totals[1], input(step_inputs::unseed, DType::float64), squares},
                             {{"clip_norm", training_.clip_norm}}, 2);
    // What the forward pass changed comes first, as it did in time.
    for (NodeId id : overwrite_nodes(graph_)) overwrite(id, scaling[0]);
    for (size_t index = 0; const Move& move : statistics)
      store(move.parameter, "MovingAverage", {move.by, scaling[0]}, averaging_[index++]);
    for (const Move& move : gradients) optimise(move, scaling[0]);
    for (int32_t port : {0, 1}) graph_.set_input({graph_.output_node(), port}, totals[port]);
    graph_.add_output("gradient_norm", scaling[1]);
  }

 private:
  const std::string& name(const Move& move) const { return graph_.value(move.parameter).name; }
  const Node& node(const Move& move) const { return *graph_.producer(move.parameter); }

  ValueId input(std::string_view name, DType dtype) {
    const ValueId found = graph_.find_value(std::string(name));
    return found != absent ? found : graph_.add_input(name, {dtype, Dims{}});
  }

  std::vector<ValueId> add(const std::string& name, std::string op, std::vector<ValueId> inputs,
                           Attributes attributes = {}, size_t outputs = 1) {
    Node node{.name = name,
              .op = std::move(op),
              .inputs = std::move(inputs),
              .attributes = std::move(attributes),
              .forward = "graph_output"};
    while (node.outputs.size() < outputs) node.outputs.push_back(graph_.add_value(name));
    const NodeId id = graph_.add_node(std::move(node));
    refresh_facts(graph_, id);
    return graph_.node(id).outputs;
  }

  ValueId accumulate(ValueId value, ValueId weight) {
    return add(graph_.value(value).name + "/total", "Accumulate", {value, weight})[0];
  }

  std::vector<ValueId> reduce(const std::string& what, Group group, std::vector<ValueId> values,
                              const char* op = "AllReduce", const Integers& stages = {}) {
    const int64_t size = stages.empty() ? training_.layout.size(group) : std::ssize(stages);
    if (size == 1) return values;
    Attributes attributes{{"group", std::string(format_as(group))}, {"size", size}};
    if (!stages.empty()) attributes.set("stages", stages);
    return add(fmt::format("{}/{}_{}", what, op, group), op, values, std::move(attributes), values.size());
  }

  // A normalisation that runs twice moves its statistics twice, in the order of its calls.
  std::vector<Move> take_statistics() {
    std::vector<Move> moves;
    for (NodeId id : graph_.order()) {
      const Node average = graph_.node(id);
      if (average.op != "MovingAverage") continue;
      const ValueId parameter = average.inputs[0];
      check<Unsupported>(!graph_.producer(parameter)->attributes.has("stages"),
                         "the statistic '{}' cannot be shared between stages", graph_.value(parameter).name);
      graph_.remove_node(id);
      moves.push_back({parameter, accumulate(average.inputs[1], input(step_inputs::share, DType::float32))});
      averaging_.push_back(average.attributes);
    }
    return moves;
  }

  // Each writer of a parameter takes the result of the one before.
  ValueId store(ValueId parameter, std::string op, std::vector<ValueId> others, Attributes attributes = {}) {
    ValueId& latest = latest_.try_emplace(parameter, parameter).first->second;
    others.insert(others.begin(), latest);
    return latest = add(graph_.value(parameter).name + "/update", std::move(op), std::move(others),
                        std::move(attributes))[0];
  }

  void overwrite(NodeId id, ValueId factor) {
    const std::vector<ValueId> inputs = graph_.node(id).inputs;
    graph_.remove_node(id);
    store(inputs[0], "Overwrite", {inputs[1], factor});
  }

  // Under a sharded optimiser no two ranks update the same element, so to check them takes a second
  // reduction.
  void reduce_over_replicas(std::vector<Move>& gradients) {
    std::vector<Move> wholes = pieces_ > 1 && training_.checks_replicas ? gradients : std::vector<Move>();
    reduce_in_buckets("gradients", gradients, pieces_ > 1 ? "ReduceScatter" : "AllReduce");
    plant_faults(gradients);
    reduce_in_buckets("checks", wholes, "AllReduce");
    for (size_t index = 0; index < wholes.size(); ++index) {
      Move& move = gradients[index];
      move.by = add(name(move) + "/check", "CheckPiece", {move.by, wholes[index].by},
                    {{"parameter", name(move)}})[0];
    }
  }

  // Those that stages share go last, since they wait for the slowest.
  void reduce_shared(std::vector<Move>& moves) {
    const auto shared = std::ranges::stable_partition(
        moves, [&](const Move& move) { return !node(move).attributes.has("stages"); });
    std::ranges::sort(shared, {}, [&](const Move& move) { return name(move); });
    for (Move& move : shared)
      move.by = reduce(name(move), Group::pipeline, {move.by}, "AllReduce",
                       node(move).attributes.integers("stages"))[0];
  }

  void reduce_in_buckets(std::string_view what, std::span<Move> moves, const char* op) {
    for (int bucket = 0; !moves.empty(); ++bucket) {
      std::vector<ValueId> values;
      for (double bytes = 0; values.size() < moves.size() &&
                             (values.empty() || bytes < static_cast<double>(training_.bucket_bytes));) {
        const Facts& facts = graph_.value(values.emplace_back(moves[values.size()].by)).facts;
        bytes += facts.nominal_count() * static_cast<double>(size_of(facts.dtype));
      }
      for (ValueId reduced : reduce(fmt::format("{}_{}", what, bucket), Group::data, std::move(values), op)) {
        moves.front().by = reduced;
        moves = moves.subspan(1);
      }
    }
  }

  // Corruption comes after the reduction, so that only the faulty rank sees it.
  void plant_faults(std::vector<Move>& gradients) {
    const auto corruptions = std::ranges::count(training_.faults, Fault::corrupt, &Fault::kind);
    if (corruptions < std::ssize(training_.faults)) graph_.add_node({.name = "fault", .op = "Fault"});
    if (corruptions > 0 && !gradients.empty())
      gradients[0].by = add(name(gradients[0]) + "/fault", "Corrupt", {gradients[0].by})[0];
  }

  // Each element of the model counts once, however many ranks hold it.
  ValueId sum_of_squares(const std::vector<Move>& gradients) {
    const ValueId zero =
        add("squares/none", "Accumulate", {graph_.add_constant("squares/zero", Tensor::scalar(0.0))})[0];
    std::vector<ValueId> split{zero}, whole;
    for (const Move& move : gradients) {
      if (node(move).attributes.flag("is_copy")) continue;
      (ParameterInfo(node(move)).sharding.kind == Sharding::split ? split : whole)
          .push_back(add(name(move) + "/squares", "SumOfSquares", {move.by})[0]);
    }
    whole.push_back(reduce("squares", Group::tensor, add("squares/split", "Sum", split))[0]);
    const auto own = add("squares", "Sum", whole);
    return reduce("squares", Group::pipeline, pieces_ > 1 ? reduce("squares", Group::data, own) : own)[0];
  }

  void optimise(const Move& move, ValueId factor) {
    std::vector inputs{move.by, factor, input(step_inputs::learning_rate, DType::float64),
                       input(step_inputs::updates, DType::int64)};
    ParameterInfo moment(node(move));
    moment.role = Role::moment;
    moment.pieces = pieces_;
    for (const std::string& moment_name : moment_names(name(move), training_)) {
      inputs.push_back(graph_.add_op(moment_name, "Parameter", {}, moment.attributes()));
      refresh_facts(graph_, graph_.value(inputs.back()).producer);
    }
    const ValueId updated =
        store(move.parameter, training_.optimizer == Optimizer::sgd ? "SGD" : "AdamW", std::move(inputs),
              {{"momentum", training_.momentum},
               {"beta1", training_.beta1},
               {"beta2", training_.beta2},
               {"epsilon", training_.epsilon},
               {"weight_decay", training_.weight_decay_or_default()},
               {"pieces", pieces_}});
    if (pieces_ > 1)
      add(name(move) + "/AllGather", "AllGatherParameter", {move.parameter, updated},
          {{"group", "data"}, {"size", pieces_}});
  }

  Graph& graph_;
  const PlanOptions& options_;
  const TrainOptions& training_;
  int64_t pieces_;
  /// For each statistic that moves, in order.
  std::vector<Attributes> averaging_;
  /// By parameter: the result of its last writer so far.
  std::map<ValueId, ValueId> latest_;
};

}  // namespace

bool needs_gradient_norm(const PlanOptions& options) {
  return options.training->clip_norm > 0 || options.precision == Precision::fp16;
}

Texts moment_names(const std::string& parameter, const TrainOptions& options) {
  if (options.optimizer == Optimizer::adamw) return {parameter + "::exp_avg", parameter + "::exp_avg_sq"};
  return options.momentum == 0 ? Texts{} : Texts{parameter + "::momentum_buffer"};
}

void add_update(Graph& graph, std::vector<Move> gradients, const PlanOptions& options) {
  UpdateWriter(graph, options).write(std::move(gradients));
}

}  // namespace actorflow
