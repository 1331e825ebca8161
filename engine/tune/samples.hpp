#pragma once

#include "engine/graph/graph.hpp"
#include "engine/train/dataset.hpp"

namespace actorflow {

/// The tensors that go into one run, or come out of it, in the model's order.
using Sample = std::vector<Tensor>;

Texts input_names(const Graph& model);

/// A sample for each row, or for each batch if the model fixes its size. An array with one axis more than its
/// input holds a whole input in each row. Fails as the next function does.
std::vector<Sample> samples_for(const Graph& model, const Dataset& data);
/// Fails on too few samples, and on one that the model cannot take or that holds NaN.
std::vector<Sample> samples_for(const Graph& model, const std::vector<NamedTensors>& runs);

/// Whether a sample is kept out of calibration, to check the result on. Every fourth is, so the order of the
/// data does not matter.
inline bool is_set_aside(size_t sample) { return sample % 4 == 1; }

/// Fails on NaN and on positive infinity. Masks hold negative infinity, so that passes.
void require_numbers(const Tensor& tensor, std::string_view what);

}  // namespace actorflow
