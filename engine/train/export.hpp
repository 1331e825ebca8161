// From a model in training to ordinary ones.
#pragma once

#include "engine/mesh/parameters.hpp"
#include "engine/onnx/onnx.hpp"

namespace actorflow {

/// The model in inference mode, with these values of its parameters as constants of the same names. That is
/// its eval graph where it has one.
Graph inference_graph(Graph model, const NamedTensors& weights);

/// That for an ONNX file, which lists `parameters` so that it can be trained again.
OnnxModel export_trained(const Graph& model, const NamedTensors& weights, const Texts& parameters);

}  // namespace actorflow
