#pragma once

#include "engine/graph/graph.hpp"
#include "engine/mesh/parallel_layout.hpp"

namespace actorflow {

/// The sizes that a job is planned for, since kernels are chosen by them. It takes others too.
struct NominalSizes {
  /// The global batch. 0 where it is not known.
  int64_t batch = 0;
  /// Of the inputs, by name. Axis 0 is ignored.
  std::map<std::string, Shape> shapes;

  auto operator<=>(const NominalSizes&) const = default;
};

/// Fails unless each shape is for one of the inputs, and has a batch axis.
void check_shapes_name_inputs(const Graph& graph, const std::map<std::string, Shape>& shapes);

/// Opens axis 0 of a model that was exported with a fixed batch, if nothing inside depends on that size.
/// Else returns the size, and 0 for a model whose batch is open.
int64_t open_batch_axis(Graph& graph);

/// Fails, saying what would work, unless each micro-batch of a global batch has the fixed size.
void check_fixed_batch(int64_t fixed, int64_t batch, const ParallelLayout& layout);

/// Gives axis 0 of all inputs one `Dim`, whose nominal size is a rank's micro-batch, and gives the other open
/// axes their nominal sizes. Fails on a fixed batch that does not fit.
void share_batch_axis(Graph& graph, const NominalSizes& sizes, const ParallelLayout& layout);

}  // namespace actorflow
