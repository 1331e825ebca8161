#include "harness/gpu.hpp"

#include <catch2/catch_test_macros.hpp>

#include "engine/check.hpp"
#include "engine/tensor/gpu.hpp"
#include "harness/targets.hpp"

namespace actorflow::test {

const std::string& gpu_absence() {
  static const std::string reason = []() -> std::string {
    try {
      gpu();
      return {};
    } catch (const Error& error) {
      return error.what();
    }
  }();
  return reason;
}

void require_gpu() {
  if (!gpu_absence().empty()) SKIP(gpu_absence());
}

Texts nodes_off_gpu(const Model& model) {
  Texts names;
  for (const Explanation::Entry& entry : model.explain().nodes) {
    const bool is_built_in = entry.op == "Input" || entry.op == "Output" || entry.op == "Variable";
    const bool is_on_cpu = !entry.outputs.empty() && !is_on_gpu(entry.outputs[0]);
    if ((is_on_cpu && !is_built_in) || entry.op == "ToDevice") names.push_back(entry.name);
  }
  return names;
}

void check_on_gpu(const TestGraph& graph, const Texts& kernels) {
  require_gpu();
  std::set<std::string> ran;
  for (const auto& [precision, tolerance] :
       {std::pair(Precision::keep, 1e-5), {Precision::fp16, 1e-2}, {Precision::bf16, 8e-2}}) {
    INFO("at the precision " << format_as(precision));
    const ModelOptions options{.target = Target::cuda, .precision = precision};
    ran.merge(check_target(graph, options, tolerance));
    CHECK(nodes_off_gpu(Engine({.threads = 1}).load(graph, options)).empty());
  }
  check_ran(kernels, ran);
}

}  // namespace actorflow::test
