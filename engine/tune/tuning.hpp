// Tuning from start to end: calibrate, estimate each node's lowerings, negotiate, and check the result.
#pragma once

#include "engine/onnx/onnx.hpp"
#include "engine/tune/host.hpp"
#include "engine/tune/report.hpp"

namespace actorflow {

/// The first operator set with bfloat16 Casts, and with a scale for each channel.
inline constexpr int least_tuned_opset = 13;

struct Tuned {
  OnnxModel model;
  TuningReport report;
};

/// `upgraded` is `original` in at least `least_tuned_opset`. Errors are measured against `original`, which is
/// also the result if no lowering holds the tolerance.
Tuned tune_model(const OnnxModel& original, const OnnxModel& upgraded, const std::vector<Sample>& samples,
                 double tolerance, const TuningHost& host);

}  // namespace actorflow
