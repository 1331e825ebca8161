#pragma once

#include <functional>

#include "engine/kernels/cost.hpp"
#include "engine/ops/call.hpp"

namespace actorflow {

/// Providers are asked in this order, which also breaks ties.
enum class Provider : uint8_t { tuned, portable, runtime, collective };
std::string_view format_as(Provider provider);

// A kernel comes to life in three steps, each done once for all that follow it.

/// Computes. Lanes share it, so it keeps no state.
using Launch = std::function<void(const Call&)>;
/// Specialises to real shapes. It returns nothing to decline them, and the portable kernels run in its place.
using Bind = std::function<Launch(const Site&)>;
/// Does what depends only on attributes and constants, which the site holds in the forms that were asked for.
using Prepare = std::function<Bind(const Site&)>;

/// For a kernel with nothing to prepare, and for one with nothing to bind either.
Prepare binds_with(Bind bind);
Prepare launches(Launch launch);

/// Where a kernel's outputs come from.
enum class Storage : uint8_t {
  /// The engine allocates them and the kernel fills them.
  filled,
  /// Output 0 is input 0's memory, and no kernel runs.
  view,
  /// The kernel hands them over through `Call::set_output`.
  supplied,
  /// Nowhere yet: the fused node is to be replaced by its members.
  unfused,
};

/// One way to run a node: a kernel, a form for every port, and what it costs.
struct Candidate {
  Provider provider = Provider::tuned;
  std::string kernel;
  std::vector<Form> inputs, outputs;
  Cost cost = 0;
  Storage storage = Storage::filled;
  Prepare prepare;
  /// Whether the engine may derive candidates from it that store its float32 ports as fp16 or bf16.
  bool allows_half_storage = false;
  /// Whether each output may have the memory of the input at its port, where nobody else reads that.
  bool may_overwrite = false;
};

/// The candidate with each port of one dtype changed to another.
Candidate retyped(Candidate candidate, DType from, DType to);

/// The forms of its ports, such as `float32 NHWC, float32 DefaultFormat -> float32 NHWC`.
std::string signature_text(const Candidate& candidate);

struct Rejection {
  Provider provider;
  std::string kernel;
  std::string reason;
};

/// What the providers answered for one node.
struct Candidates {
  std::vector<Candidate> usable;
  std::vector<Rejection> rejected;
};

}  // namespace actorflow
