#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace actorflow {

/// These numbers are stored in traces: add to the end, and never reorder.
enum class MessageKind : uint8_t {
  stage,
  ready,
  begin,
  offer,
  answer,
  report,
  schedule,
  costs,
  decision,
  agreed,
  failed,
  submit,
  start,
  data,
  resume,
  finished,
  dump,
  flush,
  close,
  exchange,
  share,
  shared,
};
enum class ActorRole : uint8_t { caller, supervisor, node, dump, collective };

/// One message, as it lies in a trace file. Times are nanoseconds on the machine's monotonic clock.
struct MessageRecord {
  int64_t sent = 0;
  /// When its handler started and finished.
  int64_t started = 0, finished = 0;
  uint64_t step = 0;
  /// Of the tensor that it carries.
  int64_t bytes = 0;
  /// Numbered from 1 within the engine, or 0 for a message that is no part of a run.
  uint64_t run = 0;
  /// Actor ids. 0 is the program that called the engine.
  uint32_t sender = 0, receiver = 0;
  /// The id of a text or 0: a stage's name, a collective's key, or for `start` the shapes of the inputs.
  uint32_t label = 0;
  /// The receiver's.
  uint16_t rank = 0;
  MessageKind kind = MessageKind::stage;
  /// The thread that handled it, numbered within the trace.
  uint8_t thread = 0;
};
static_assert(sizeof(MessageRecord) == 64);

struct ActorRecord {
  uint32_t id = 0;
  ActorRole role = ActorRole::caller;
  int graph = 0;
  int lane = 0;
  /// For a node actor, the node's name and operator.
  std::string name, op;
  int rank = 0;
  /// For a node actor, the id of its `PlanRecord` or 0, and its place among that plan's nodes.
  uint32_t plan = 0;
  int32_t node = 0;
};

/// The process that wrote a file.
struct ProcessRecord {
  /// How many of its threads work at once, or 0 if that is not known.
  int threads = 0;
  /// Whether the times are a simulation's.
  bool is_virtual = false;
  /// Under MPI: its rank, how many there are, and a name that they all share.
  int rank = 0, world = 1;
  std::string job;
  /// Processes that name the same clock need no aligning.
  std::string clock;
  /// Added to its times, this gives those of a clock that all processes roughly share.
  int64_t clock_offset = 0;
};

/// A kernel that was considered for a node.
struct OfferRecord {
  std::string kernel, provider, forms;
  /// Estimated nanoseconds on one core.
  int64_t cost = 0;
  bool is_chosen = false;
  /// Why it took no part in the negotiation, if it did not.
  std::string rejection;
};

struct NodeRecord {
  std::string provider, kernel;
  bool is_conversion = false;
  std::vector<OfferRecord> offers;
  /// Its negotiation in words, as `actorflow explain --node` tells it.
  std::string explanation;
  /// The path of the exporter's module that it came from.
  std::string module;
  /// In training: `forward`, `backward` or `update`.
  std::string phase;
};

/// A tensor that takes memory during a run. Nodes are given by their places in the plan.
struct TensorRecord {
  std::string name;
  int32_t producer = 0;
  /// With those of its views.
  std::vector<int32_t> readers;
};

struct PlanRecord {
  uint32_t id = 0;
  std::vector<NodeRecord> nodes;
  std::vector<TensorRecord> tensors;
};

/// What each node of a plan does for one set of input shapes.
struct WorkRecord {
  /// The label of the `start` messages of the runs that have those shapes. Where sizes depend on data, a
  /// second record has the real ones, and the last message to the run's output node has its label.
  uint32_t label = 0;
  /// By node: its arithmetic operations, and the bytes that it reads and writes.
  std::vector<int64_t> operations, bytes;
  /// By the plan's tensors.
  std::vector<int64_t> tensor_bytes;
};

/// Something that the calling program did between its runs.
struct SpanRecord {
  std::string name;
  int64_t started = 0, finished = 0;
  uint64_t step = 0;
  int rank = 0;
};

struct CounterRecord {
  std::string name;
  int64_t time = 0, value = 0;
  int rank = 0;
};

/// When a device did the work that a node's handler only launched, on the host's monotonic clock.
struct DeviceRecord {
  int64_t started = 0, finished = 0;
  uint64_t run = 0;
  /// As in the node's `ActorRecord`.
  uint32_t plan = 0;
  int32_t node = 0;
};
static_assert(sizeof(DeviceRecord) == 32);

/// The names of the kinds and the roles, as the format's documentation has them.
std::string_view format_as(MessageKind kind);
std::string_view format_as(ActorRole role);

}  // namespace actorflow
