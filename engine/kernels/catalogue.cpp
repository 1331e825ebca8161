#include "engine/kernels/catalogue.hpp"

#include "engine/check.hpp"
#include "engine/kernels/kernel.hpp"
#include "engine/onnx/onnx.hpp"
#include "engine/ops/expansion.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

std::string dtype_list(DTypeSet set) {
  if (set.contains(DType::float32)) set = set | dtypes::halves;
  Texts names;
  const std::pair<DTypeSet, const char*> groups[] = {{dtypes::all, "all"},
                                                     {dtypes::containers, "containers"},
                                                     {dtypes::floats | dtypes::halves, "floats"},
                                                     {dtypes::integers, "integers"}};
  for (const auto& [group, name] : groups) {
    if ((set.bits & group.bits) != group.bits) continue;
    names.emplace_back(name);
    set.bits &= ~group.bits;
  }
  for (size_t index = 0; index < dtype_count; ++index) {
    if (set.contains(static_cast<DType>(index))) names.emplace_back(format_as(static_cast<DType>(index)));
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string tuned_kernels(const std::string& op) {
  std::set<std::string> names;
  for (Target target : {Target::cpu, Target::cube}) {
    for (const Kernel* kernel : kernels_for(op, target)) {
      if (kernel->provider == Provider::tuned && !kernel->ops.empty()) names.insert(kernel->name);
    }
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

std::string operator_catalogue() {
  std::string text, family;
  for (const auto& [title, op] : registered_operators()) {
    if (std::exchange(family, title) != title)
      text += fmt::format(
          "\n## {}\n\n| Operator | Dtypes of input 0 | Gradient | Tuned kernels |\n|---|---|---|---|\n",
          title);
    text +=
        fmt::format("| {} | {} | {} | {} |\n", op->name, op->inputs.most == 0 ? "" : dtype_list(op->dtypes),
                    op->gradient ? "yes" : "", tuned_kernels(op->name));
  }
  Texts expanded, refused;
  for (const std::string& name : onnx_operator_names()) {
    if (find_operator(name) != nullptr || name == "Constant") continue;
    (is_onnx_function(name, newest_opset) ? expanded : refused).push_back(name);
  }
  return fmt::format(
      "# Operators\n\n`actorflow operators` prints this page.\n{}\n## Expanded by ONNX's own "
      "definitions\n\n{}\n\n## ONNX Runtime's operators\n\nThese are expanded into those above. An "
      "attribute, input or output that an expansion lacks is refused by name.\n\n{}\n\n## Refused\n\n{}\n",
      text, fmt::join(expanded, ", "), fmt::join(expansion_names(), ", "), fmt::join(refused, ", "));
}

}  // namespace actorflow
