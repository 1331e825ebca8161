#include <algorithm>

#include "engine/check.hpp"
#include "engine/files/mapping.hpp"
#include "engine/kernels/gpu_placement.hpp"
#include "engine/passes/grouping.hpp"
#include "engine/plan/plan.hpp"
#include "engine/plan/routes.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/tensor/memory.hpp"
#include "engine/tensor/shared_weights.hpp"

namespace actorflow {
namespace {

constexpr int64_t max_untrimmed_bytes = 1 << 20;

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
  WeightStore(Plan& plan, const std::vector<ValueId>& constants) : graph_(plan.graph) {
    std::array<int64_t, device_count> bytes{};
    for (ValueId id : constants) {
      const Tensor& tensor = graph_.value(id).facts.value;
      for (const auto& [form, uses] : wishes_for(plan, id)) {
        if (needs_copy(tensor, form))
          bytes[static_cast<size_t>(form.device)] += room_for(form, tensor.shape());
      }
    }
    for (size_t device = 0; device < device_count; ++device) {
      if (bytes[device] > 0)
        blocks_[device].memory =
            Tensor(Form{.dtype = DType::uint8, .device = static_cast<Device>(device)}, {bytes[device]});
    }
  }

  // Gives a constant its tensor in a form. `finish` must follow.
  void store(ValueId id, const Tensor& tensor, const Form& form) {
    Value& value = graph_.value(id);
    value.form = form;
    value.facts.value = tensor;
    if (!needs_copy(tensor, form)) return unconverted_.push_back(id);
    Block& block = blocks_[static_cast<size_t>(form.device)];
    std::byte* const start = block.memory.bytes() + block.used;
    const int64_t room = room_for(form, tensor.shape());
    value.facts.value = Tensor(form, tensor.shape(), start);
    convert_in_slabs(value.facts.value, tensor);
    // Equal weights must make equal blocks.
    if (!is_on_gpu(form)) std::fill(start + value.facts.value.byte_size(), start + room, std::byte{});
    block.offsets.emplace_back(id, block.used);
    block.used += room;
  }

  // Takes another model's copy of whatever that holds too.
  void finish() {
    Tensor& on_host = blocks_[static_cast<size_t>(Device::host)].memory;
    if (on_host) on_host = share_weights(std::move(on_host));
    for (const Block& block : blocks_) {
      for (const auto& [id, offset] : block.offsets) {
        Tensor& tensor = graph_.value(id).facts.value;
        tensor = Tensor(tensor.form(), tensor.shape(), block.memory.bytes() + offset, block.memory.owner());
      }
    }
    for (ValueId id : unconverted_) {
      Tensor& tensor = graph_.value(id).facts.value;
      if (!is_on_gpu(tensor)) tensor = share_weights(std::move(tensor));
    }
  }

 private:
  struct Block {
    Tensor memory;
    int64_t used = 0;
    std::vector<std::pair<ValueId, int64_t>> offsets;
  };

  static bool needs_copy(const Tensor& tensor, const Form& form) {
    return form != tensor.form() || is_mapped(tensor);
  }

  Graph& graph_;
  std::array<Block, device_count> blocks_;
  std::vector<ValueId> unconverted_;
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
  int64_t freed_bytes = 0;
  for (ValueId id : constants) {
    Facts original = graph.value(id).facts;
    for (bool is_first = true; const auto& [form, uses] : wishes_for(plan, id)) {
      const ValueId copy =
          std::exchange(is_first, false) ? id : graph.add_value(graph.value(id).name, original);
      store.store(copy, original.value, form);
      for (Use use : uses) graph.set_input(use, copy);
    }
    // So that the weights are never all held twice.
    freed_bytes += std::exchange(original, {}).value.byte_size();
    if (freed_bytes < max_untrimmed_bytes) continue;
    trim_memory_pool();
    freed_bytes = 0;
  }
  store.finish();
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
