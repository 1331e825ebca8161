#include "engine/options/model_options.hpp"

#include "engine/named.hpp"
#include "engine/options/model_option_table.hpp"

namespace actorflow {

Target target_named(std::string_view name) { return enum_named<Target>("target", target_names, name); }
Precision precision_named(std::string_view name) {
  // These are the spellings of `fix_precision` and of dtypes.
  if (name == "float32" || name == "fp32") return Precision::keep;
  if (name == "float16") return Precision::fp16;
  if (name == "bfloat16") return Precision::bf16;
  return enum_named<Precision>("precision", precision_names, name);
}
std::string_view format_as(Target target) { return target_names[static_cast<size_t>(target)]; }
std::string_view format_as(Precision precision) { return precision_names[static_cast<size_t>(precision)]; }

bool ModelOptions::is_offline() const {
  const auto flag = graph_options.find("ge.runFlag");
  return flag != graph_options.end() && flag->second == "0";
}

}  // namespace actorflow
