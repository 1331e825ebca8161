// How near each kind of kernel comes to the machine's limits, for the cost model. The figures were measured
// once, and only their ratios decide a plan.
#pragma once

#include "engine/kernels/cost.hpp"

namespace actorflow {

/// Fractions of a core's peak arithmetic.
namespace efficiency {
/// The GEMM micro-kernel on packed weights.
inline constexpr double packed = 0.9;
/// The same where both operands change, and are packed on the way.
inline constexpr double streamed = 0.85;
/// Winograd, recurrent layers and oneDNN, which all do other work between their matmuls.
inline constexpr double interleaved = 0.8;
/// oneDNN, on a convolution with fewer channels than a vector has lanes.
inline constexpr double few_channels = 0.5;
inline constexpr double depthwise_unrolled = 0.7, depthwise = 0.45;
/// oneDNN on AMX, whose tiles memory cannot keep full.
inline constexpr double amx = 0.45;
inline constexpr double cube = 0.6;
inline constexpr double portable = 0.25;
}  // namespace efficiency

/// A portable kernel takes as long as so many passes over its tensors.
inline constexpr double portable_copy_passes = 2, portable_compute_passes = 8;

/// For a kernel that does a portable one's work in another layout. It is only chosen where that saves a
/// conversion.
inline double just_above_portable_ns(const Site& site, double passes = portable_copy_passes) {
  constexpr double margin_passes = 0.01, margin_ns = 100;
  return (passes + margin_passes) * traffic_ns(port_bytes(site)) + margin_ns;
}

}  // namespace actorflow
