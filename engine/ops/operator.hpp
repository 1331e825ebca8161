#pragma once

#include <functional>
#include <string>

#include "engine/ops/call.hpp"
#include "engine/ops/control.hpp"
#include "engine/ops/site.hpp"

namespace actorflow {

class Backward;
class Placing;

/// How many inputs or outputs a node may have. Optional ones that are left out at the end do not count.
struct Arity {
  static constexpr size_t any = SIZE_MAX;
  size_t least = 1;
  size_t most = least;
};

/// What the engine may exploit about an operator.
enum class Kind : uint8_t {
  general,
  /// Each output element depends only on the same element of each input, after broadcasting. Runs in any
  /// layout.
  elementwise,
  /// Output 0 is input 0's elements in the same order, so the two may share memory.
  view,
  /// Only copies elements of its data inputs, whatever their dtype.
  moves_data,
  /// Reads input 0's shape and never its elements.
  reads_shape,
  /// Gives other results at each step, so it is never folded or merged with its twin.
  random,
  /// Part of the engine's own machinery: the graph's boundary, variables and control flow.
  runtime,
  /// Exchanges tensors with other ranks, and finishes when they have all taken part.
  collective,
};

/// What the engine asks about an operator, in place of comparing its name.
enum class Trait : uint8_t {
  /// Multiplies matrices, as MatMul, Gemm and Einsum do.
  matmul,
  convolution,
  /// A recurrent layer.
  recurrent,
  /// Its output is a tensor that lasts from run to run: a variable, or a training job's parameter.
  holds_state,
  /// Such a tensor of which each rank has its own value.
  parameter,
  /// Gives a variable its value for the next run.
  assigns_variable,
  /// Moves a parameter along its gradient.
  optimizer,
  /// Adds its input up over a step's micro-batches, and has a result only after the last.
  accumulates,
  /// Holds the nodes after it until the pipeline's schedule calls for them.
  waits_for_schedule,
  /// The two ends of a transfer between pipeline stages.
  sends,
  receives,
};
using Traits = EnumSet<Trait>;

using Compute = std::function<void(const Call&)>;

/// An operator, whole: what it accepts, its rules and its portable kernel.
struct Operator {
  std::string name;
  Arity inputs;
  Arity outputs;
  Kind kind = Kind::general;
  Traits traits;
  /// The dtypes that the kernel takes at input 0. Where fp16 and bf16 are not among them, a node's float16
  /// and bfloat16 ports are all widened to float32 for it.
  DTypeSet dtypes = dtypes::floats;
  /// For `Kind::moves_data`: how many leading inputs are data, as opposed to indices or sizes.
  size_t data_inputs = 1;
  /// False for the engine's own operators, which a saved model keeps in the domain `actorflow`.
  bool in_onnx = true;
  /// The inputs that it changes in place, which are parameters. It runs after all their other readers.
  std::vector<size_t> writes;
  /// Checks the input dtypes and sets the outputs', which start as input 0's. It may not ask for shapes.
  std::function<void(Site&)> types;
  /// Checks the input shapes and sets the outputs'. It runs on the real shapes before any kernel does, so
  /// kernels rely on its checks. A size that depends on the data is `Dim::unknown()`.
  std::function<void(Site&)> shapes;
  /// The portable kernel, on row-major tensors. It is not called when every output is empty.
  Compute compute;
  /// In place of `compute`, where the attributes are tables: reads them once, and returns the kernel. It may
  /// ask for dtypes, and not for shapes.
  std::function<Compute(const Operands&)> prepare;
  /// Arithmetic operations at nominal sizes, where that is far more than one an element.
  std::function<double(const Site&)> work;
  /// Adds the nodes that take the outputs' gradients to the inputs' (engine/ops/backward.hpp).
  std::function<void(Backward&)> gradient;
  /// Offers the ways to share the node's work between ranks. With none, each rank does all of it.
  std::function<void(Placing&)> sharding;
  /// For element-wise integer arithmetic: the same operation on sizes that may be symbolic.
  std::function<Dim(Dim, Dim)> symbolic;
  /// For an operator that runs subgraphs: has each one that can run inferred, before the two rules above.
  std::function<void(const Site&, const InferSubgraph&)> subgraphs;
  /// For such an operator, in place of `compute`.
  std::function<std::unique_ptr<Control>(const Call&)> control;
};

/// Registers operators as the library loads. Each file of `engine/ops` defines one.
struct OperatorFamily {
  OperatorFamily(std::string_view title, std::initializer_list<Operator> operators);
};

/// Adds an operator for the life of the process. Fails if the name is taken.
void register_operator(Operator op, std::string_view family = "Registered by the program");

/// Null where there is none.
const Operator* find_operator(const std::string& name);
/// Fails with `Unsupported` where there is none.
const Operator& operator_of(const Node& node);

/// False where there is no such operator.
bool has_trait(const std::string& op, Trait trait);
inline bool has_trait(const Node& node, Trait trait) { return has_trait(node.op, trait); }

struct RegisteredOperator {
  std::string family;
  const Operator* op;
};
/// Every operator, by family and then by name.
std::vector<RegisteredOperator> registered_operators();

/// Rules that many operators share.
namespace rules {
/// Output 0 has the shape of input 0.
void same_shape(Site& site);
/// Output 0 has the shape of all inputs broadcast together.
void broadcast_shape(Site& site);
/// All inputs have one dtype.
void same_dtypes(Site& site);
/// Output 0 has the given dtype.
std::function<void(Site&)> yields(DType dtype);
}  // namespace rules

}  // namespace actorflow
