// The parts of `check_graph`.
#pragma once

#include "harness/graphs.hpp"

namespace actorflow::test {

/// Under one set of options. Returns the kernels that ran.
std::set<std::string> check_target(const TestGraph& graph, const ModelOptions& options, double tolerance);
void check_ran(const Texts& kernels, const std::set<std::string>& ran);

}  // namespace actorflow::test
