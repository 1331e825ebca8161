#include "engine/run/nans.hpp"

#include <algorithm>
#include <ranges>

#include "engine/ops/operator.hpp"
#include "engine/tensor/gpu.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

constexpr double scan_ns = 0.1;

// For floats with so many bits of fraction, as signed integers of their size.
template <class Bits, int FractionBits>
void canonicalize(const Tensor& tensor) {
  static constexpr Bits magnitude = std::numeric_limits<Bits>::max(),
                        infinity = magnitude >> FractionBits << FractionBits,
                        quiet = infinity | Bits{1} << (FractionBits - 1);
  parallel_for(tensor.stored_count(), scan_ns, [&](int64_t begin, int64_t end) {
    const std::span values(reinterpret_cast<Bits*>(tensor.bytes()) + begin, end - begin);
    // Negative where there is a NaN.
    Bits margins = 0;
    // The compiler only vectorises a loop that leaves no remainder.
    const size_t whole = values.size() & ~size_t{15};
    for (size_t i = 0; i < whole; ++i) margins |= infinity - (values[i] & magnitude);
    for (Bits bits : values.subspan(whole)) margins |= infinity - (bits & magnitude);
    if (margins < 0)
      std::ranges::replace_if(values, [](Bits bits) { return (bits & magnitude) > infinity; }, quiet);
  });
}

bool keeps_bits(const Plan& plan, NodeId id) {
  const Node& node = plan.graph.node(id);
  const Kind kind = operator_of(node).kind;
  return plan.kernel(id).storage != Storage::filled || kind == Kind::view || kind == Kind::runtime ||
         kind == Kind::moves_data || node.op == "BitCast" || node.op == "TransData";
}

}  // namespace

std::vector<bool> nodes_with_visible_bits(const Plan& plan) {
  const Graph& graph = plan.graph;
  std::vector<bool> is_visible(graph.node_limit());
  for (NodeId id : plan.order | std::views::reverse) {
    const Node& node = graph.node(id);
    const bool shows_inputs =
        id == graph.output_node() || has_trait(node, Trait::assigns_variable) || node.op == "BitCast";
    if (!shows_inputs && !(is_visible[id] && keeps_bits(plan, id))) continue;
    is_visible[id] = false;
    for (ValueId input : node.inputs) {
      if (graph.producer(input) != nullptr) is_visible[graph.value(input).producer] = true;
    }
  }
  return is_visible;
}

void canonicalize_nans(const Tensor& tensor) {
  if (is_on_gpu(tensor)) return;
  if (tensor.dtype() == DType::float32) canonicalize<int32_t, 23>(tensor);
  if (tensor.dtype() == DType::float64) canonicalize<int64_t, 52>(tensor);
  if (tensor.dtype() == DType::float16) canonicalize<int16_t, 10>(tensor);
  if (tensor.dtype() == DType::bfloat16) canonicalize<int16_t, 7>(tensor);
}

}  // namespace actorflow
