#pragma once

#include "harness/graphs.hpp"

namespace actorflow::test {

/// Why the cuda target cannot be used here, or nothing where it can.
const std::string& gpu_absence();
/// Ends the test with a skip, unless it can.
void require_gpu();

/// The nodes of a plan for the GPU that compute on the CPU, or that copy between the two.
Texts nodes_off_gpu(const Model& model);

/// `check_graph` on the cuda target alone, in float32 and in each half type. No node may be left on the CPU.
void check_on_gpu(const TestGraph& graph, const Texts& kernels = {});

}  // namespace actorflow::test
