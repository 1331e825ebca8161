#include <algorithm>

#include "engine/kernels/vector/expression.hpp"
#include "engine/passes/grouping.hpp"
#include "engine/passes/passes.hpp"
#include "engine/passes/rewriting.hpp"

namespace actorflow {
namespace {

constexpr size_t max_activation_nodes = 16;

// Follows a product's result through a bias, a residual and an activation. `engine/kernels/epilogue.hpp`
// reads the attributes that it leaves on the fused node.
class Chain {
 public:
  Chain(Graph& graph, NodeId anchor)
      : graph_(graph), head_(graph.node(anchor)), members_{anchor}, tip_(head_.outputs[0]) {
    head_.outputs.clear();
    std::erase(head_.inputs, absent);
    if (head_.inputs.size() == 3) head_.attributes.set("bias", 2);
  }

  bool fuse_if_extended() {
    const Dims& result = *graph_.value(tip_).facts.dims;
    if (head_.op != "Conv") {
      if (head_.inputs.size() == 2)
        take_addend("bias", [&](const Facts& bias) {
          return bias.dims == Dims{result.back()} && result.back().is_fixed();
        });
      take_reshape();
    }
    take_addend("residual", [&](const Facts& residual) { return has_shape_of_tip(residual); });
    take_activation();
    if (graph_.node(members_.back()).op == "Reshape") members_.pop_back();
    if (members_.size() == 1) return false;
    fuse(graph_, members_, head_);
    return true;
  }

 private:
  void take(NodeId id) {
    members_.push_back(id);
    tip_ = graph_.node(id).outputs[0];
  }

  bool has_shape_of_tip(const Facts& other) const {
    return other.dims && likely_equal(*other.dims, *graph_.value(tip_).facts.dims);
  }

  template <class Fits>
  void take_addend(std::string_view role, const Fits& fits) {
    const NodeId add = sole_user_if(graph_, tip_, "Add");
    if (add == absent) return;
    const ValueId addend = other_input(graph_.node(add), tip_);
    if (!fits(graph_.value(addend).facts)) return;
    head_.attributes.set(role, std::ssize(head_.inputs));
    head_.inputs.push_back(addend);
    take(add);
  }

  // Exporters flatten the rows for Gemm, and restore them before the activation.
  void take_reshape() {
    const NodeId reshape = sole_user_if(graph_, tip_, "Reshape");
    if (reshape == absent) return;
    const auto& dims = graph_.value(graph_.node(reshape).outputs[0]).facts.dims;
    if (dims && !dims->empty() && dims->back() == graph_.value(tip_).facts.dims->back()) take(reshape);
  }

  // Any function of the tip alone, such as GELU written out in five nodes. It ends at the last point where
  // one tensor carries everything.
  void take_activation() {
    std::vector<ValueId> inside{tip_};
    std::vector<NodeId> found;
    std::set<Use> open;
    const auto is_ready = [&](Use use) {
      const Node& node = graph_.node(use.node);
      return is_rewritable(graph_, use.node) && is_vector_function(graph_, node) &&
             has_shape_of_tip(graph_.value(node.outputs[0]).facts) &&
             std::ranges::all_of(node.inputs, [&](ValueId id) {
               return id == absent || std::ranges::count(inside, id) != 0 || scalar_of(graph_, id);
             });
    };
    for (size_t taken = 0; inside.size() <= max_activation_nodes;) {
      const auto& uses = graph_.value(inside.back()).uses;
      if (uses.size() > max_activation_nodes) break;
      open.insert(uses.begin(), uses.end());
      const auto next = std::ranges::find_if(open, is_ready);
      if (next == open.end()) break;
      const NodeId id = next->node;
      std::erase_if(open, [&](Use use) { return use.node == id; });
      found.push_back(id);
      inside.push_back(graph_.node(id).outputs[0]);
      while (open.empty() && taken < found.size()) take(found[taken++]);
    }
    if (tip_ != inside[0]) head_.attributes.set("activation_of", graph_.value(inside[0]).name);
  }

  Graph& graph_;
  Node head_;
  std::vector<NodeId> members_;
  ValueId tip_;
};

}  // namespace

bool fuse_epilogues(Graph& graph) {
  return sweep(graph, [&](NodeId id) {
    const Node& node = graph.node(id);
    if (node.op != "Conv" && node.op != "MatMul" && node.op != "Gemm" && node.op != "BatchedGemm")
      return false;
    const Facts& result = graph.value(node.outputs[0]).facts;
    const bool is_real = result.dtype == DType::float32 || dtypes::halves.contains(result.dtype);
    return is_real && result.dims && !result.dims->empty() && Chain(graph, id).fuse_if_extended();
  });
}

}  // namespace actorflow
