#include "engine/ops/operator.hpp"

#include <algorithm>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "engine/check.hpp"
#include "engine/ops/evaluation.hpp"

namespace actorflow {
namespace {

struct Registry {
  struct Entry {
    std::string family;
    Operator op;
  };
  std::shared_mutex mutex;
  std::unordered_map<std::string, Entry> entries;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

}  // namespace

OperatorFamily::OperatorFamily(std::string_view title, std::initializer_list<Operator> operators) {
  for (const Operator& op : operators) register_operator(op, title);
}

void register_operator(Operator op, std::string_view family) {
  const std::string name = op.name;
  check(!name.empty() && op.shapes != nullptr, "operator '{}' needs a name and a shape rule", name);
  if (op.prepare) {
    op.compute = [prepare = op.prepare](const Call& call) { owning_strings(prepare(call))(call); };
  }
  const std::unique_lock lock(registry().mutex);
  const bool added =
      registry().entries.emplace(name, Registry::Entry{std::string(family), std::move(op)}).second;
  check(added, "operator '{}' is already registered", name);
}

const Operator* find_operator(const std::string& name) {
  const std::shared_lock lock(registry().mutex);
  const auto entry = registry().entries.find(name);
  return entry == registry().entries.end() ? nullptr : &entry->second.op;
}

bool has_trait(const std::string& op, Trait trait) {
  const Operator* found = find_operator(op);
  return found != nullptr && found->traits.contains(trait);
}

const Operator& operator_of(const Node& node) {
  const Operator* op = find_operator(node.op);
  check<Unsupported>(op != nullptr, "no provider knows the operator {}", node.op);
  return *op;
}

std::vector<RegisteredOperator> registered_operators() {
  const std::shared_lock lock(registry().mutex);
  std::vector<RegisteredOperator> list;
  for (const auto& [name, entry] : registry().entries) list.push_back({entry.family, &entry.op});
  std::ranges::sort(list, {},
                    [](const RegisteredOperator& entry) { return std::tie(entry.family, entry.op->name); });
  return list;
}

namespace rules {

void same_shape(Site& site) { site.set_dims(0, site.dims(0)); }

void broadcast_shape(Site& site) {
  Dims dims = site.dims(0);
  for (size_t port = 1; port < site.input_count(); ++port) {
    if (site.has_input(port)) dims = broadcast(dims, site.dims(port));
  }
  site.set_dims(0, std::move(dims));
}

void same_dtypes(Site& site) {
  for (size_t port = 1; port < site.input_count(); ++port) site.require_same_dtype({0, port});
}

std::function<void(Site&)> yields(DType dtype) {
  return [dtype](Site& site) { site.set_dtype(0, dtype); };
}

}  // namespace rules
}  // namespace actorflow
