// What a trace says about where the time went. docs/traces.md explains each field.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace actorflow {

/// The sum over some nodes' firings: one node's, an operator's or a provider's.
struct WorkProfile {
  /// Of the node, the operator or the provider.
  std::string name;
  int64_t firings = 0;
  /// Those of them that another run's pass over the weights served. That run has their time.
  int64_t shared = 0;
  /// In handlers, on a device, in mailboxes, and on the critical paths of the steps.
  double total_ms = 0, device_ms = 0, wait_ms = 0, critical_ms = 0;
  /// The part of all nodes' `total_ms`.
  double share = 0;
  double operations = 0, bytes = 0;
  double gflops = 0, gb_per_second = 0;

  /// Where a device did the work, the handlers only launched it.
  double busy_ms() const { return device_ms > 0 ? device_ms : total_ms; }
};

struct NodeProfile : WorkProfile {
  int64_t graph = 0, rank = 0;
  std::string op, provider, kernel;
  bool is_conversion = false;
  double mean_ms = 0;
  /// How much longer a firing could take, on average, before its step's critical path grows.
  double slack_ms = 0;
  /// The phase is empty outside training.
  std::string module, phase;
  /// Of a firing. Unlike the mean, it ignores a thread that lost its core now and then.
  double median_ms = 0;
};

/// A module with all that is inside it, on all ranks. Layers that repeat are one, such as `layers.*.mlp`.
struct ModuleProfile : WorkProfile {
  /// How many rows enclose it, and how many modules it stands for.
  int64_t depth = 0, repeats = 1;
  double forward_ms = 0, backward_ms = 0, update_ms = 0;
  /// Of several, the one that took longest.
  std::string slowest;
  double slowest_ms = 0, median_ms = 0;
  /// Its arithmetic over the median's.
  double slowest_work = 0;
  /// Its time over the median's, if each node always took its median time.
  double slowest_steady = 0;
};

/// A tensor that is alive at the peak.
struct LiveTensor {
  std::string name;
  /// Its producer's.
  std::string node, module;
  double bytes = 0, share = 0, alive_ms = 0;
};

/// One link of a critical path: a stay with one actor, or a transfer.
struct PathLink {
  std::string name, op;
  int64_t rank = 0;
  double start_ms = 0, duration_ms = 0;
};

struct TimeProfile {
  std::string name;
  /// The wall time that went to it, and the same as a part of the whole.
  double wall_ms = 0, share = 0;
};

struct StepProfile {
  int64_t graph = 0, step = 0, messages = 0;
  double start_ms = 0, wall_ms = 0, critical_path_ms = 0, compute_ms = 0, queued_ms = 0;
  bool is_slow = false;
  /// For a slow step, what took longer than usual.
  std::string cause;
  /// And what to try about that.
  std::string remedy;
  /// The median of its graph's steps.
  double usual_ms = 0;
};

struct RankProfile {
  int64_t rank = 0;
  /// With a node computing, with an exchange in flight, with both, and with only the exchange.
  double compute_ms = 0, communication_ms = 0, overlap_ms = 0, exposed_ms = 0;
  /// How much longer it takes over its part of a typical step than other ranks do for the same work.
  double behind_ms = 0;
  double sent_bytes = 0;
  /// Its own time in a typical step.
  double step_ms = 0;
};

struct RankTraffic {
  int64_t from = 0, to = 0, exchanges = 0;
  double bytes = 0;
};

struct WhatIf {
  std::string change;
  double wall_ms = 0, predicted_wall_ms = 0, step_ms = 0, predicted_step_ms = 0;
  /// Of the median step.
  double speedup = 1;
  /// The range in which that step should lie. Only a change of workers widens it.
  double least_step_ms = 0, most_step_ms = 0;
};

struct Profile {
  double wall_ms = 0, critical_path_ms = 0;
  /// The median step, and the sums of the time in mailboxes, in queues, in conversions and in dump actors.
  double step_ms = 0, wait_ms = 0, queued_ms = 0, conversion_ms = 0, dump_ms = 0;
  int64_t messages = 0, threads = 0;
  bool is_truncated = false, is_virtual = false;
  /// The rank that holds the others up, or -1.
  int64_t straggler = -1;
  /// The step whose path `critical_path` lists, which is the one of median length, or -1.
  int64_t typical_step = -1;

  std::vector<TimeProfile> time;
  /// These three have the longest first.
  std::vector<NodeProfile> nodes;
  std::vector<WorkProfile> operators, providers;
  std::vector<PathLink> critical_path;
  std::vector<StepProfile> steps;
  std::vector<RankProfile> ranks;
  std::vector<RankTraffic> traffic;
  std::vector<WhatIf> what_if;
  /// What the trace lacks, and what matters most, in plain words.
  std::vector<std::string> notes, findings;

  /// Each is followed by those inside it, the longest first.
  std::vector<ModuleProfile> modules;
  /// In training: `forward`, `backward` and `update`.
  std::vector<WorkProfile> phases;
  /// The most that any rank's runs held in tensors at once, without weights, and when. The rank may be -1.
  double peak_bytes = 0, peak_ms = 0;
  int64_t peak_rank = -1;
  /// Those tensors, the largest first.
  std::vector<LiveTensor> memory;
};

/// One thing's time in each step, in two traces.
struct Change {
  std::string name;
  double before_ms = 0, after_ms = 0, change_ms = 0;
  /// For a node that changed its kernel, both.
  std::string remark;
};

/// The lists have the largest change first.
struct Comparison {
  std::vector<Change> totals, time, operators, nodes;
  std::vector<std::string> notes, findings;
};

Comparison compare(const Profile& before, const Profile& after);

/// Tables of at most `top` rows, and then the findings.
std::string to_text(const Profile& profile, size_t top = 10);
std::string to_text(const Comparison& comparison, size_t top = 10);
/// One object, with every row.
std::string to_json(const Profile& profile);
std::string to_json(const Comparison& comparison);

}  // namespace actorflow
