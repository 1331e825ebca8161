// Between a job's state, which is whole, and the parts of it that ranks hold.
#pragma once

#include <functional>

#include "engine/mesh/rank.hpp"

namespace actorflow {

/// Gives a rank its part of each parameter of its planned graph, in the negotiated form.
void load_parameters(Rank& rank, const Graph& graph, const NamedTensors& whole);

/// A row-major copy of what a rank holds of a parameter, or zeros where it holds nothing.
Tensor held_part(const Rank& rank, const std::string& name, const ParameterInfo& info);

/// The shape of that.
Shape held_shape(const ParameterInfo& info);

/// One of the parts in which ranks hold a parameter.
struct PartIndex {
  int piece = 0, expert = 0, tensor = 0;
};

/// All of them, in the order in which `assemble` asks for them.
std::vector<PartIndex> parts_of(const ParameterInfo& info, int tensor_ranks);

/// Puts a parameter together.
Tensor assemble(const ParameterInfo& info, int tensor_ranks, const std::function<Tensor(PartIndex)>& part);

}  // namespace actorflow
