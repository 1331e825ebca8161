#include "engine/train/update.hpp"

#include <algorithm>

#include "engine/check.hpp"

#include "engine/ops/inference.hpp"
#include "engine/train/parameters.hpp"

namespace actorflow {
namespace {

class UpdateWriter {
 public:
  UpdateWriter(Graph& graph, const ModelOptions& options)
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
    reduce_in_buckets("gradients", gradients, pieces_ > 1 ? "ReduceScatter" : "AllReduce");
    plant_faults(gradients);
    reduce_in_buckets("statistics", statistics, "AllReduce");

    const ValueId squares = needs_gradient_norm(options_) ? sum_of_squares(gradients) : absent;
    const auto scaling = add("gradient_factor", "GradientFactor",
                             {totals[0], totals[1], input(step_inputs::unseed, DType::float64), squares},
                             {{"clip_norm", training_.clip_norm}}, 2);
    for (const Move& move : gradients) optimise(move, scaling[0]);
    for (const Move& move : statistics)
      add(name(move) + "/update", "MovingAverage", {move.parameter, move.by, scaling[0]},
          averaging_.at(move.parameter));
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

  // A normalisation that runs twice has its two values averaged.
  std::vector<Move> take_statistics() {
    std::map<ValueId, std::vector<ValueId>> values;
    for (NodeId id : graph_.order()) {
      const Node& average = graph_.node(id);
      if (average.op != "MovingAverage") continue;
      values[average.inputs[0]].push_back(average.inputs[1]);
      averaging_[average.inputs[0]] = average.attributes;
      graph_.remove_node(id);
    }
    std::vector<Move> moves;
    for (const auto& [parameter, all] : values) {
      check<Unsupported>(!graph_.producer(parameter)->attributes.has("stages"),
                         "the statistic '{}' cannot be shared between stages", graph_.value(parameter).name);
      const ValueId value =
          all.size() == 1 ? all[0] : add(graph_.value(parameter).name + "/mean", "Mean", all)[0];
      moves.push_back({parameter, accumulate(value, input(step_inputs::share, DType::float32))});
    }
    return moves;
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
    std::vector inputs{move.parameter, move.by, factor, input(step_inputs::learning_rate, DType::float64),
                       input(step_inputs::updates, DType::int64)};
    ParameterInfo moment(node(move));
    moment.role = Role::moment;
    moment.pieces = pieces_;
    for (const std::string& moment_name : moment_names(name(move), training_)) {
      inputs.push_back(graph_.add_op(moment_name, "Parameter", {}, moment.attributes()));
      refresh_facts(graph_, graph_.value(inputs.back()).producer);
    }
    const ValueId updated = add(name(move) + "/update",
                                training_.optimizer == Optimizer::sgd ? "SGD" : "AdamW", std::move(inputs),
                                {{"momentum", training_.momentum},
                                 {"beta1", training_.beta1},
                                 {"beta2", training_.beta2},
                                 {"epsilon", training_.epsilon},
                                 {"weight_decay", training_.weight_decay_or_default()},
                                 {"pieces", pieces_}})[0];
    if (pieces_ > 1)
      add(name(move) + "/AllGather", "AllGatherParameter", {move.parameter, updated},
          {{"group", "data"}, {"size", pieces_}});
  }

  Graph& graph_;
  const ModelOptions& options_;
  const TrainOptions& training_;
  int64_t pieces_;
  std::map<ValueId, Attributes> averaging_;
};

}  // namespace

bool needs_gradient_norm(const ModelOptions& options) {
  return options.training->clip_norm > 0 || options.precision == Precision::fp16;
}

Texts moment_names(const std::string& parameter, const TrainOptions& options) {
  if (options.optimizer == Optimizer::adamw) return {parameter + "::exp_avg", parameter + "::exp_avg_sq"};
  return options.momentum == 0 ? Texts{} : Texts{parameter + "::momentum_buffer"};
}

void add_update(Graph& graph, std::vector<Move> gradients, const ModelOptions& options) {
  UpdateWriter(graph, options).write(std::move(gradients));
}

}  // namespace actorflow
