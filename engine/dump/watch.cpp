#include "engine/dump/watch.hpp"

#include <algorithm>

#include "engine/dump/overflow.hpp"
#include "engine/dump/shares.hpp"
#include "engine/ops/operator.hpp"
#include "engine/plan/origin.hpp"
#include "engine/train/stages.hpp"

namespace actorflow {
namespace {

class WatchBuilder {
 public:
  WatchBuilder(Watch& watch, const DumpOptions& options, Selection& selection, bool is_subgraph)
      : watch_(watch),
        plan_(watch.plan),
        graph_(plan_.graph),
        options_(options),
        selection_(selection),
        is_subgraph_(is_subgraph),
        phases_(phases_of(graph_)) {
    if (plan_.placement) shares_.emplace(plan_);
  }

  void build() {
    for (int64_t position = 0; NodeId id : plan_.order) {
      watch_.targets[id].position = position++;
      if (has_trait(graph_.node(id), Trait::assigns_variable))
        last_assigns_[graph_.node(id).attributes.text("variable")] = id;
      for (const auto& [port, parameter] : plan_.steps[id].writes) last_assigns_[parameter] = id;
      take_producers_if_collective(graph_.node(id));
    }
    for (size_t port = 0; port < graph_.outputs().size(); ++port)
      output_names_[origin(plan_, graph_.outputs()[port])].push_back(graph_.output_names()[port]);
    for (NodeId id : plan_.order) {
      if (id == graph_.input_node()) {
        add_inputs(id);
      } else if (id != graph_.output_node() && !is_exempt(id)) {
        add_node(id);
        add_updated_parameters(id);
      }
    }
  }

 private:
  // What goes into a collective may be overwritten by the time that it has finished.
  void take_producers_if_collective(const Node& node) {
    if (operator_of(node).kind != Kind::collective || !takes(node.name, node.op)) return;
    for (ValueId input : node.inputs) feeders_.insert(graph_.value(origin(plan_, input)).producer);
  }

  // A NaN that a collective brings arose on another rank. Loss scaling expects its backward pass to overflow,
  // and discards the step.
  bool is_exempt(NodeId id) const {
    if (options_.trigger != DumpTrigger::overflow || !shares_) return false;
    return operator_of(graph_.node(id)).kind == Kind::collective ||
           (plan_.options.precision == Precision::fp16 && phases_[id] != Phase::forward);
  }

  // Each is taken where the step last changes it, or else where it is read.
  void add_updated_parameters(NodeId id) {
    if (options_.trigger != DumpTrigger::always) return;
    Texts names;
    for (const auto& [port, name] : plan_.steps[id].writes) {
      if (last_assigns_.at(name) == id) names.push_back(name);
    }
    if (const Node& node = graph_.node(id);
        has_trait(node, Trait::parameter) && !last_assigns_.contains(node.name))
      names.push_back(node.name);
    for (const std::string& name : names) {
      if (!takes(name, "Parameter")) continue;
      Probe& parameter = watch_.targets[id].probes.emplace_back(
          probe(id, {.node = name, .op = "Parameter", .phase = Phase::update},
                graph_.node(graph_.find_node(name)).outputs[0]));
      parameter.member = INT32_MAX;
      parameter.is_updated = true;
    }
  }

  // A model's inputs are dumped as if each were a node, and to MindSpore they are parameters.
  void add_inputs(NodeId id) {
    if (is_subgraph_ || options_.trigger == DumpTrigger::failure || !wants(true)) return;
    for (ValueId input : graph_.inputs()) {
      const std::string& name = graph_.value(input).name;
      if (takes(name, "Parameter") && !name.starts_with(shape_input_prefix))
        watch_.targets[id].probes.push_back(probe(id, {name, "Parameter"}, input));
    }
  }

  void add_node(NodeId id) {
    const Node& node = graph_.node(id);
    if (has_trait(node, Trait::parameter) && options_.trigger == DumpTrigger::always) return;
    Watch::Target& target = watch_.targets[id];
    PortInfo whole = identity(id);
    const auto members = members_of(node);
    std::vector<std::vector<Probe>> taken;
    for (int64_t index = 0; NodeId member : members) {
      const Node& inner = node.body->node(member);
      whole.members.push_back(inner.name);
      if (takes(inner.name, inner.op)) taken.push_back(probes(id, inner, {inner.name, inner.op}, index));
      ++index;
    }
    // A fused node goes by the name and often the type of one member, and then those mean the member.
    const auto is_members = [&](std::string Node::* field) {
      return std::ranges::any_of(
          members, [&](NodeId member) { return node.body->node(member).*field == node.*field; });
    };
    const bool is_taken = selection_.takes_all() || feeders_.contains(id) ||
                          (selection_.takes_name(whole.node) && !is_members(&Node::name)) ||
                          (selection_.takes_op(whole.op) && !is_members(&Node::op)) ||
                          (members.empty() && selection_.takes_name(node.name));
    if (!is_taken && taken.empty()) return;
    add_constants(id);

    const bool is_spelt_out =
        !taken.empty() && (!is_taken || (options_.interior && taken.size() == members.size()));
    if (is_spelt_out && options_.trigger == DumpTrigger::always) {
      for (const auto& list : taken) target.probes.insert(target.probes.end(), list.begin(), list.end());
      return;
    }
    target.probes = probes(id, node, whole, std::nullopt);
    if (options_.trigger == DumpTrigger::overflow) {
      target.suspects = std::move(taken);
    } else if (options_.trigger == DumpTrigger::always && !selection_.takes_all()) {
      for (const auto& list : taken) target.probes.insert(target.probes.end(), list.begin(), list.end());
    }
  }

  // A variable is a `Parameter` once the step has updated it.
  PortInfo identity(NodeId id) const {
    const Node& node = graph_.node(id);
    if (node.op == "Variable" && !last_assigns_.contains(node.name)) return {node.name, "Parameter"};
    if (has_trait(node, Trait::assigns_variable) && last_assigns_.at(node.attributes.text("variable")) == id)
      return {node.attributes.text("variable"), "Parameter"};
    return {node.name, node.op};
  }

  void add_constants(NodeId id) {
    for (ValueId input : graph_.node(id).inputs) {
      if (input == absent || !graph_.value(input).is_constant() || !constants_.insert(input).second) continue;
      Probe constant = probe(id, {graph_.value(input).name, "Constant"}, input);
      constant.member = -2;  // Ahead of the node, and of its subgraphs.
      watch_.constants.push_back(std::move(constant));
    }
  }

  bool takes(const std::string& name, const std::string& op) const {
    return selection_.takes_name(name) || selection_.takes_op(op);
  }

  bool wants(bool is_output) const {
    if (options_.trigger != DumpTrigger::always)
      return options_.trigger == DumpTrigger::overflow || !is_output;
    return options_.ports != (is_output ? DumpPorts::inputs : DumpPorts::outputs);
  }

  // The ports of node `id`, or of one of its members.
  std::vector<Probe> probes(NodeId id, const Node& node, PortInfo port, std::optional<int64_t> member) {
    std::vector<Probe> list;
    for (const bool is_output : {false, true}) {
      if (port.op == "Parameter" ? !is_output || options_.trigger == DumpTrigger::failure : !wants(is_output))
        continue;
      const auto& values = is_output ? node.outputs : node.inputs;
      port.is_output = is_output;
      port.module = node.module;
      for (port.slot = 0; port.slot < std::ssize(values); ++port.slot) {
        if (values[port.slot] == absent) continue;
        list.push_back(member ? member_probe(id, port, values[port.slot])
                              : probe(id, port, values[port.slot]));
        list.back().member = member.value_or(std::ssize(port.members));
      }
    }
    return list;
  }

  Probe probe(NodeId id, PortInfo port, ValueId value) {
    const ValueId root = origin(plan_, value);
    port.source = port.is_output && root != value ? Source::conversion : source_of(root);
    port.tensor = graph_.value(port.source == Source::conversion ? value : root).name;
    port.dtype = graph_.value(value).facts.dtype;
    if (port.source != Source::conversion && output_names_.contains(root)) port.aliases = output_names_[root];
    if (port.source == Source::computed) {
      for (const std::string& alias : graph_.value(root).aliases) {
        if (std::ranges::count(port.aliases, alias) == 0) port.aliases.push_back(alias);
      }
    }
    std::erase(port.aliases, port.tensor);
    // An input is dumped as it was given, and an output may be its rounding.
    if (port.source == Source::input && graph_.value(root).facts.rounded_to) port.aliases.clear();
    if (port.source == Source::computed) note_rounding(port, graph_.value(root));
    if (port.source != Source::computed && port.source != Source::conversion)
      port.consumer = first_consumer(root);
    return finished(id, std::move(port), value);
  }

  // The aliases before a value's own name are those of its floats, and the rest those of their rounding.
  void note_rounding(PortInfo& port, const Value& value) const {
    const auto own = std::ranges::find(value.aliases, value.name);
    if (own == value.aliases.end()) return;
    Texts unrounded(value.aliases.begin(), own);
    const auto is_rounded = [&](const std::string& name) { return std::ranges::count(unrounded, name) == 0; };
    if (std::ranges::none_of(port.aliases, is_rounded)) return;
    // Rounding would hide the NaN that an overflow dump is there to show.
    if (options_.trigger == DumpTrigger::overflow && port.is_output) {
      port.aliases = std::move(unrounded);
      return;
    }
    unrounded.insert(unrounded.begin(), value.name);
    port.rounded_from = std::move(unrounded);
    port.rounding = value.facts.rounded_to;
  }

  // What crosses the fused node's boundary is there to be read. The rest is recomputed.
  Probe member_probe(NodeId id, PortInfo port, ValueId value) {
    const Node& node = graph_.node(id);
    const Graph& body = *node.body;
    for (const auto& [inner, outer] :
         {std::pair(body.inputs(), &node.inputs), std::pair(body.outputs(), &node.outputs)}) {
      const size_t index = std::ranges::find(inner, value) - inner.begin();
      if (index < inner.size() && (*outer)[index] != absent)
        return probe(id, std::move(port), (*outer)[index]);
    }
    port.tensor = body.value(value).name;
    port.dtype = body.value(value).facts.dtype;
    port.aliases = body.value(value).aliases;
    std::erase(port.aliases, port.tensor);
    note_rounding(port, body.value(value));
    port.is_recomputed = true;
    if (body.value(value).is_constant()) {
      port.source = Source::constant;
      port.consumer = port.node;
    }
    return finished(id, std::move(port), value);
  }

  Probe finished(NodeId id, PortInfo port, ValueId value) {
    port.label = selection_.label(port.node);
    if (options_.trigger == DumpTrigger::overflow) port.pin = pin_for(id, port.node);
    // A sum over the micro-batches exists only after the last.
    port.phase =
        std::max(port.phase, has_trait(graph_.node(id), Trait::accumulates) ? Phase::update : phases_[id]);
    if (shares_) shares_->describe(port);
    return {std::make_shared<const PortInfo>(std::move(port)), value, watch_.targets[id].position};
  }

  // The name of the model's own node, for one that planning added or renamed.
  std::string pin_for(NodeId id, std::string name) {
    const Node& node = graph_.node(id);
    if (node.is_conversion) {
      name = first_consumer(node.outputs[0]);
    } else if (node.is_backward()) {
      name = node.forward;
    }
    // What an operator expands to is named after it.
    for (size_t slash = name.find('/', 1); slash != std::string::npos; slash = name.find('/', slash + 1)) {
      if (selection_.knows(name.substr(0, slash))) return name.substr(0, slash);
    }
    return name;
  }

  Source source_of(ValueId value) const {
    if (graph_.value(value).is_constant()) return Source::constant;
    if (graph_.value(value).producer == graph_.input_node() && !is_subgraph_) return Source::input;
    const std::string& op = graph_.producer(value)->op;
    return has_trait(op, Trait::holds_state) ? Source::variable : Source::computed;
  }

  const std::string& first_consumer(ValueId value) {
    const auto [entry, is_new] = consumers_.try_emplace(value);
    const auto use = is_new ? first_use(value) : std::nullopt;
    if (!use || use->node == graph_.output_node()) return entry->second;
    const Node& node = graph_.node(use->node);
    if (!node.body) return entry->second = node.name;
    for (NodeId member : members_of(node)) {
      const Node& inner = node.body->node(member);
      if (std::ranges::count(inner.inputs, node.body->inputs()[use->port]) != 0)
        return entry->second = inner.name;
    }
    return entry->second = node.name;
  }

  std::optional<Use> first_use(ValueId value) const {
    std::optional<Use> first;
    for (Use direct : graph_.value(value).uses) {
      const auto use = plan_.graph.node(direct.node).is_conversion
                           ? first_use(graph_.node(direct.node).outputs[0])
                           : direct;
      if (use && (!first || watch_.targets[use->node].position < watch_.targets[first->node].position))
        first = use;
    }
    return first;
  }

  Watch& watch_;
  const Plan& plan_;
  const Graph& graph_;
  const DumpOptions& options_;
  Selection& selection_;
  bool is_subgraph_;
  std::vector<Phase> phases_;
  std::optional<Shares> shares_;
  std::set<NodeId> feeders_;
  std::map<std::string, NodeId> last_assigns_;
  std::map<ValueId, Texts> output_names_;
  std::map<ValueId, std::string> consumers_;
  std::set<ValueId> constants_;
};

}  // namespace

Watch::Watch(const Plan& plan, const DumpOptions& options, Selection& selection, bool is_subgraph)
    : plan(plan), targets(plan.graph.node_limit()), summaries(plan.graph.value_limit()) {
  WatchBuilder(*this, options, selection, is_subgraph).build();
  if (options.trigger == DumpTrigger::overflow) masks = find_masks(plan.graph);
}

}  // namespace actorflow
