#include <algorithm>

#include "engine/check.hpp"
#include "engine/files/mapping.hpp"
#include "engine/kernels/gpu_placement.hpp"
#include "engine/passes/grouping.hpp"
#include "engine/plan/plan.hpp"
#include "engine/plan/routes.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/tensor/memory.hpp"

namespace actorflow {
namespace {

using Wishes = std::map<Form, std::vector<Use>>;

Wishes wishes_for(const Plan& plan, ValueId id) {
  Wishes wishes;
  const Value& value = plan.graph.value(id);
  for (Use use : value.uses) {
    if (value.is_constant() || is_negotiated(plan.graph, use))
      wishes[plan.kernel(use.node).inputs[use.port]].push_back(use);
  }
  return wishes;
}

// One block for all converted weights, so that they lie on huge pages, in the order in which a run reads
// them.
class WeightStore {
 public:
  explicit WeightStore(const Plan& plan, const std::vector<ValueId>& constants) {
    int64_t bytes = 0, device_bytes = 0;
    for (ValueId id : constants) {
      const Tensor& tensor = plan.graph.value(id).facts.value;
      for (const auto& [form, uses] : wishes_for(plan, id)) {
        if (needs_copy(tensor, form))
          (is_on_gpu(form) ? device_bytes : bytes) += room_for(form, tensor.shape());
      }
    }
    host_.memory = allocate(bytes);
    if (device_bytes > 0) device_.memory = gpu().allocate(device_bytes);
  }

  Tensor converted(const Tensor& tensor, const Form& form) {
    if (!needs_copy(tensor, form)) return tensor;
    Block& block = is_on_gpu(form) ? device_ : host_;
    Tensor result(form, tensor.shape(), block.memory.get() + block.used, block.memory);
    block.used += room_for(form, tensor.shape());
    convert_in_slabs(result, tensor);
    return result;
  }

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    int64_t used = 0;
  };

  static bool needs_copy(const Tensor& tensor, const Form& form) {
    return form != tensor.form() || is_mapped(tensor);
  }

  Block host_, device_;
};

// A fused node's body refers to its weights too, and would keep each original alive beside its converted
// copy. Scalars stay, since kernels compile them in.
void release_weights_in_body(Graph& graph, NodeId id) {
  Node node = graph.node(id);
  Graph body = *node.body;
  for (ValueId input : body.inputs()) {
    if (Tensor& weight = body.value(input).facts.value; weight.count() > 1) weight = {};
  }
  for (NodeId member : body.order()) {
    if (body.node(member).body) release_weights_in_body(body, member);
  }
  node.body = std::make_shared<const Graph>(std::move(body));
  graph.replace_node(id, std::move(node));
}

void convert_constants(Plan& plan, const std::vector<NodeId>& order) {
  Graph& graph = plan.graph;
  std::vector<ValueId> constants;
  std::vector<bool> is_listed(graph.value_limit());
  for (NodeId id : order) {
    if (graph.node(id).body) release_weights_in_body(graph, id);
    for (ValueId input : graph.node(id).inputs) {
      if (input == absent || !graph.value(input).is_constant() || is_listed[input]) continue;
      is_listed[input] = true;
      constants.push_back(input);
    }
  }
  WeightStore store(plan, constants);
  for (ValueId id : constants) {
    Facts original = graph.value(id).facts;
    for (bool is_first = true; const auto& [form, uses] : wishes_for(plan, id)) {
      const ValueId copy =
          std::exchange(is_first, false) ? id : graph.add_value(graph.value(id).name, original);
      graph.value(copy).facts.value = store.converted(original.value, form);
      graph.value(copy).form = form;
      for (Use use : uses) graph.set_input(use, copy);
    }
    original = {};
    trim_memory_pool();  // So that the weights are never all held twice.
  }
}

Prepare converter(const Form& from, const Form& to) {
  // The lane makes the copies between devices, since it holds their pinned memory.
  if (from.device != to.device) return launches([](const Call&) {});
  if (!is_on_gpu(to)) return launches([](const Call& call) { convert_into(call.output(), call.input(0)); });
  return binds_with([=](const Site& site) -> Launch {
    return [convert = gpu().conversion(from, to, site.input(0).nominal_shape())](const Call& call) {
      convert(*call.run_context().queue, call.output(), call.input(0));
    };
  });
}

ValueId add_conversion(Plan& plan, ValueId from, const Hop& hop) {
  Graph& graph = plan.graph;
  const Value& source = graph.value(from);
  const bool is_transfer = hop.to.device != source.form.device;
  const std::string name =
      fmt::format("{}/to_{}", source.name,
                  is_transfer                           ? is_on_gpu(hop.to) ? "device" : "host"
                  : hop.to.layout == source.form.layout ? std::string(format_as(hop.to.dtype))
                                                        : format_as(hop.to.layout));
  const ValueId to = graph.add_conversion(name, std::string(hop.op), from);
  graph.value(to).facts = source.facts;
  graph.value(to).form = hop.to;

  const bool relabels = hop.op == "EquivFormat";

  Candidate kernel{Provider::runtime,
                   relabels      ? "relabel"
                   : is_transfer ? "transfer"
                                 : "convert",
                   {source.form},
                   {hop.to},
                   hop.cost,
                   relabels ? Storage::view : Storage::filled,
                   converter(source.form, hop.to)};
  plan.agreement.candidates.push_back(
      std::make_shared<const Candidates>(Candidates{{std::move(kernel)}, {}}));
  plan.agreement.choices.push_back(0);
  return to;
}

void convert_computed(Plan& plan, ValueId id) {
  std::map<std::pair<ValueId, Form>, ValueId> made;
  for (const auto& [form, uses] : wishes_for(plan, id)) {
    ValueId current = id;
    for (const Hop& hop : route(plan.graph.value(id).facts, plan.graph.value(id).form, form)) {
      const auto [entry, is_new] = made.try_emplace({current, hop.to});
      if (is_new) entry->second = add_conversion(plan, current, hop);
      current = entry->second;
    }
    for (Use use : uses) plan.graph.set_input(use, current);
  }
}

}  // namespace

bool expand_unfused(Plan& plan) {
  bool expanded = false;
  for (NodeId id : plan.graph.order()) {
    if (plan.kernel(id).storage != Storage::unfused) continue;
    inline_subgraph(plan.graph, id, *plan.graph.node(id).body, plan.graph.node(id).inputs);
    expanded = true;
  }
  return expanded;
}

void insert_conversions(Plan& plan) {
  const auto order = plan.graph.order();
  convert_constants(plan, order);
  for (NodeId id : order) {
    const auto& outputs = plan.graph.node(id).outputs;
    for (size_t port = 0; port < outputs.size(); ++port) {
      if (outputs[port] == absent) continue;
      plan.graph.value(outputs[port]).form = plan.kernel(id).outputs[port];
      convert_computed(plan, outputs[port]);
    }
  }
}

}  // namespace actorflow
